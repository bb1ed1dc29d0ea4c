// Logs a record of each kind to the folder that it is given, for tools/check_logs.py, and is then killed.

#include <sheaf/sheaf.h>

#include <cmath>
#include <csignal>
#include <iostream>

using namespace sheaf;

int main(int /*argc*/, char** argv) {
  try {
    SummaryWriter first(argv[1]);
    for (int step = 0; step < 10; ++step) first.add_scalar("loss/größe", 0.5 * step, step);
    SummaryWriter resumed(argv[1], {.purge_step = 7});
    resumed.add_scalar("loss/größe", scalar(-1), 7);
    resumed.add_histogram("weights", cat({arange(300.0), full({1}, NAN)}), 8);
    resumed.add_text("notes", "<b>α</b>\n\"β\"", 9);
    return std::raise(SIGKILL);
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
