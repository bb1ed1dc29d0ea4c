#pragma once

#include <cstddef>

namespace sheaf::simulator {

/// What `owner_of` gives for memory that is no device's.
inline constexpr int pinned_host = -1, pageable_host = -2;

/// The device that holds a range, which must not run past the end of its allocation.
int owner_of(const void* data, std::size_t bytes = 1);

/// While it lives, this thread may touch a device's memory.
class Access {
 public:
  explicit Access(int device);
  ~Access();
  Access(const Access&) = delete;
  Access& operator=(const Access&) = delete;

 private:
  int key_, rights_before_ = 0;
};

}  // namespace sheaf::simulator
