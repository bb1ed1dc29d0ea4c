#pragma once

#include <stdexcept>

namespace sheaf {

/// Every failure in sheaf. The message names the op, the rule that was broken and the actual values.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// A device ran out of memory. The program can free some tensors and go on.
class OutOfMemoryError : public Error {
 public:
  using Error::Error;
};

}  // namespace sheaf
