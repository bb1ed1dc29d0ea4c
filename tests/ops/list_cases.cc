// Saves each case's Python and inputs, for tools/record_fixtures.py.

#include <iostream>

#include "tests/ops/cases.h"

int main(int argc, char** argv) {
  using namespace sheaf;
  try {
    if (argc != 2) throw Error("usage: list_cases FILE");
    TensorDict inputs;
    Metadata expressions;
    std::vector<test::Case> cases = test::degenerate_cases();
    cases.insert(cases.end(), test::all_cases().begin(), test::all_cases().end());
    for (const test::Case& row : cases) {
      if (row.python.empty()) continue;
      if (!expressions.emplace(row.name, row.python).second) throw Error("two cases are named " + row.name);
      int number = 0;
      for (const Tensor& x : test::make_inputs(row.inputs)) inputs.set(row.name + "/" + std::to_string(number++), x);
    }
    save(inputs, argv[1], {.metadata = expressions});
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
