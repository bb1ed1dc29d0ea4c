#include "environments/robots.h"

std::unique_ptr<Environments> make_robots(const Flags& flags, int /*count*/, std::uint64_t /*seed*/) {
  throw sheaf::Error("--env: this build has no MuJoCo; ./dev train --env " + flags.env + " installs it");
}
