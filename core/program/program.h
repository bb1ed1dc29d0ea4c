#pragma once

// The jobs of one run of a function, in an order that gives its results.
//
// The run gives the same memory to one tensor after another, which would tie unrelated jobs together. So each storage
// that it makes is a Buffer, at a made-up address that nothing else has. Memory from outside keeps its real address.
// Two jobs then depend on each other exactly where their extents overlap.

#include <vector>

#include "core/program/task.h"

namespace sheaf::detail {

struct Buffer {
  /// No real address is this high. Each buffer is aligned as real ones are.
  static constexpr Place first_place = Place{1} << 62, alignment = 256;

  Place end() const { return begin + bytes; }

  Place begin;
  std::size_t bytes;
  /// Its real memory, if it outlives the run. Otherwise it is a temporary, which a replay may put anywhere.
  void* home;
};

struct Program {
  /// The number of the buffer that holds `place`, or -1.
  int buffer_at(Place place) const;
  /// The same, if that is a temporary.
  int temporary_at(Place place) const;
  /// For each buffer, the tasks that use it, in order.
  std::vector<std::vector<int>> users() const { return users(tasks); }
  std::vector<std::vector<int>> users(const std::vector<Task>& among) const;
  /// For each task, the earlier ones that it must wait for.
  std::vector<std::vector<int>> edges() const;
  /// Keeps the tasks that `order` names, in that order.
  void arrange(const std::vector<int>& order);

  Device device;
  /// In the order of their places.
  std::vector<Buffer> buffers = {};
  std::vector<Task> tasks = {};
  /// These run once, before the first replay.
  std::vector<Task> setup = {};
};

/// For each task, the most tasks that must follow it one after another.
std::vector<int> distances_to_end(const std::vector<std::vector<int>>& edges);

}  // namespace sheaf::detail
