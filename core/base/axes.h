#pragma once

// Small helpers for the axes of a Shape.

#include <algorithm>

#include "core/base/fail.h"
#include "sheaf/shape.h"

namespace sheaf::detail {

/// `dim` as an axis from 0 to `rank` - 1.
inline int wrap_dim(const char* op, std::int64_t dim, int rank) {
  if (dim < -rank || dim >= rank) fail("{}: dim {} is out of range for {} axes", op, dim, rank);
  return static_cast<int>(dim < 0 ? dim + rank : dim);
}

/// The same for an op that takes a tensor with no axes as one with a single element.
inline int axis_of(const char* op, std::int64_t dim, int rank) { return wrap_dim(op, dim, std::max(rank, 1)); }

/// `position` as one from 0 to `size` - 1.
inline std::int64_t wrap_position(const char* op, std::int64_t position, std::int64_t size, int axis) {
  if (position < -size || position >= size) {
    fail("{}: index {} is out of range for axis {} of size {}", op, position, axis, size);
  }
  return position < 0 ? position + size : position;
}

/// The axes from `first` up to but not including `last`.
inline Shape axes_between(const Shape& shape, int first, int last) {
  Shape part;
  for (int axis = first; axis < last; ++axis) part.push_back(shape[axis]);
  return part;
}

/// All but the last two axes, for a batch of matrices.
inline Shape batch_axes(const Shape& shape) { return axes_between(shape, 0, shape.size() - 2); }

inline Shape joined(Shape front, const Shape& back) {
  for (const std::int64_t size : back) front.push_back(size);
  return front;
}

inline Shape with_axis(const Shape& shape, int position, std::int64_t size) {
  Shape result = axes_between(shape, 0, position);
  result.push_back(size);
  for (int axis = position; axis < shape.size(); ++axis) result.push_back(shape[axis]);
  return result;
}

inline Shape without_axis(const Shape& shape, int position) {
  Shape result;
  for (int axis = 0; axis < shape.size(); ++axis) {
    if (axis != position) result.push_back(shape[axis]);
  }
  return result;
}

inline Shape with_size(Shape shape, int axis, std::int64_t size) {
  shape[axis] = size;
  return shape;
}

inline bool starts_with(const Shape& shape, const Shape& front) {
  return shape.size() >= front.size() && std::mismatch(front.begin(), front.end(), shape.begin()).first == front.end();
}

inline bool ends_with(const Shape& shape, const Shape& back) {
  return shape.size() >= back.size() &&
         std::mismatch(back.begin(), back.end(), shape.end() - back.size()).first == back.end();
}

/// The numbers of the last `count` axes.
inline Shape last_axes(int count) {
  Shape axes;
  for (int axis = -count; axis < 0; ++axis) axes.push_back(axis);
  return axes;
}

/// Widens `shape` so that `other` broadcasts to it. False if the two do not fit.
inline bool broadcast_into(Shape& shape, const Shape& other) {
  if (shape == other) return true;
  const bool is_longer = shape.size() >= other.size();
  Shape result = is_longer ? shape : other;
  const Shape& shorter = is_longer ? other : shape;
  for (int own = 0, axis = result.size() - shorter.size(); own < shorter.size(); ++own, ++axis) {
    if (result[axis] == 1) result[axis] = shorter[own];
    if (shorter[own] != 1 && shorter[own] != result[axis]) return false;
  }
  shape = result;
  return true;
}

inline bool broadcasts_to(const Shape& shape, const Shape& target) {
  Shape widened = target;
  return broadcast_into(widened, shape) && widened == target;
}

}  // namespace sheaf::detail
