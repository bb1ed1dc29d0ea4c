// A large model is often saved in shards, with an index in JSON whose "weight_map" gives each tensor's file.

#include "core/files/formats.h"
#include "core/files/json.h"
#include "core/tensordict/tree.h"

namespace sheaf::detail {

TensorDict load_shards(const InputFile& index, const std::string& path, const LoadOptions& options) {
  const Json json = parse_json(read_json_text(index), 8, "it");
  if (!json.contains("weight_map") || !json["weight_map"].is_object())
    fail(R"(it is JSON, but no index of shards, which has a "weight_map")");

  // By their real paths, since many names may lead to one file.
  std::map<std::string, TensorDict> shards;
  TensorDict td;
  for (const auto& entry : json["weight_map"].items()) {
    if (!entry.value().is_string()) fail(R"(its "weight_map" gives no file for "{}")", entry.key());
    const auto& name = entry.value().get_ref<const std::string&>();
    with_path("shard", name, [&] {
      const auto [shard, is_new] = shards.try_emplace(path_beside(path, name));
      if (is_new) shard->second = load_inner(InputFile(shard->first), options);
      const Value* tensor = find_entry(shard->second, entry.key());
      if (tensor == nullptr)
        fail(R"(it lacks the tensor "{}", so it is from another save than the index)", entry.key());
      add_foreign_entry(td, entry.key(), *tensor);
    });
  }
  for (const auto& [name, shard] : shards) {
    for (const Item& item : shard.items(all_leaves)) {
      if (!td.contains(item.key)) add_foreign_entry(td, item.key, item.value);
    }
  }
  return td;
}

}  // namespace sheaf::detail
