// Loads one file and saves it as another.

#include <sheaf/error.h>
#include <sheaf/files.h>

#include <iostream>

int main(int argc, char** argv) {
  try {
    if (argc != 3) throw sheaf::Error("usage: resave FROM TO");
    sheaf::save(sheaf::load(argv[1]), argv[2]);
  } catch (const sheaf::Error& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
