#pragma once

#include <sheaf/sheaf.h>

namespace sheaf::test {

/// A module whose keys change at run time, and which looks at whatever is in the TensorDict.
struct Multimodal : nn::KeyedModule {
  Keys reads = {"a", "z"};

  Keys in_keys() const override { return reads; }
  Keys out_keys() const override { return {"c", "d"}; }
  void forward(TensorDict& td) const override {
    td.set("c", td["a"] - 1).set("d", none);
    if (td.contains("z")) td.set("d", square(td["z"]));
    if (td.contains("b")) td.set("d", td["b"] * 2);
  }
};

}  // namespace sheaf::test
