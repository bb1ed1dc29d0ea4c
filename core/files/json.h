#pragma once

#include <nlohmann/json.hpp>
#include <string_view>

#include "core/files/file.h"
#include "sheaf/shape.h"

namespace sheaf::detail {

using Json = nlohmann::json;

/// Refuses bad syntax, repeated keys and nesting past `most_levels`, before it builds anything. `what` names the text.
Json parse_json(std::string_view text, int most_levels, const char* what, const Json::parser_callback_t& callback = {});

/// The whole of a file, if it is not too large to parse.
std::string read_json_text(const InputFile& file);

/// A list of at most `max_rank` sizes.
Shape parse_shape(const Json& json);

/// Throws unless `text` is UTF-8, which JSON needs.
const std::string& checked_text(const std::string& text);

}  // namespace sheaf::detail
