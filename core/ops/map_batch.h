#pragma once

// Gathers one element-wise op over many tensors into one kernel for each device and type.

#include "core/jobs/kinds.h"
#include "core/ops/map.h"

namespace sheaf::detail {

/// A call that needs a gradient, broadcasting or promotion runs at once, by itself. The others have run by the time
/// `flush` returns, and until then their results must stay unread and their inputs unchanged.
class MapBatch {
 public:
  /// `op` is one of SHEAF_LIST_OPS, and `name` is for errors.
  MapBatch(const char* name, MapOp op) : name_(name), op_(op) {}

  /// As `map`.
  Tensor make(std::initializer_list<Operand> inputs);
  /// As `map_in_place`, whose first input `target` must be. For a copy, as `copy_` or `fill_`.
  void write(const Tensor& target, std::initializer_list<Operand> inputs);
  void flush();

 private:
  struct Group {
    MapList job;
    PoolVector<MapSlot> slots;
  };

  void add(const Tensor& out, std::initializer_list<Operand> inputs);

  const char* name_;
  MapOp op_;
  PoolVector<Group> groups_;
  PoolVector<Tensor> held_;
};

}  // namespace sheaf::detail
