// Prints what a file of weights or an ONNX model holds.

#include <sheaf/files.h>

#include <iostream>

int main(int argc, char** argv) {
  const bool wants_help = argc == 2 && (argv[1] == std::string("--help") || argv[1] == std::string("-h"));
  if (argc != 2 || wants_help) {
    (wants_help ? std::cout : std::cerr) << "usage: show FILE\n";
    return wants_help ? 0 : 2;
  }
  try {
    std::cout << sheaf::describe_file(argv[1]);
  } catch (const std::exception& error) {
    std::cerr << "error: " << error.what() << '\n';
    return 1;
  }
}
