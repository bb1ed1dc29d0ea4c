// Reaches the dependencies that the first program does not, libzip and MPI, so that a package which forgets one fails.

#include <sheaf/files.h>
#include <sheaf/mpi.h>

int main(int argc, char** argv) {
  if (argc != 2) return 2;
  return sheaf::load(argv[1])["scalar"].item<double>() == 2.5 && sheaf::mpi::world().size() == 1 ? 0 : 1;
}
