// The transport over MPI. No call here blocks, so World can put a deadline on every wait.

#include "parallel/distributed/world.h"

#include <mpi.h>

#include <algorithm>
#include <cstdlib>
#include <list>

#include "core/base/fail.h"
#include "core/tensor/impl.h"
#include "parallel/mpi/launcher.h"
#include "sheaf/mpi.h"

namespace sheaf {
namespace detail {
namespace {

void check(int code) {
  if (code == MPI_SUCCESS) return;
  char text[MPI_MAX_ERROR_STRING];
  int length = 0;
  MPI_Error_string(code, text, &length);
  fail("MPI failed: {}", std::string_view(text, static_cast<std::size_t>(length)));
}

class MpiTransport final : public Transport {
 public:
  // A communicator of our own keeps our messages apart from the program's.
  MpiTransport() {
    check(MPI_Comm_dup(MPI_COMM_WORLD, &comm_));
    check(MPI_Comm_set_errhandler(comm_, MPI_ERRORS_RETURN));
    check(MPI_Comm_rank(comm_, &rank));
    check(MPI_Comm_size(comm_, &size));
    MPI_Comm machine = MPI_COMM_NULL;
    check(MPI_Comm_split_type(comm_, MPI_COMM_TYPE_SHARED, rank, MPI_INFO_NULL, &machine));
    check(MPI_Comm_rank(machine, &local_rank));
    check(MPI_Comm_free(&machine));
    arriving_.resize(static_cast<std::size_t>(size));
  }

  void send_to_others(const std::string& message) override {
    int is_finalized = 0;
    if (MPI_Finalized(&is_finalized) != MPI_SUCCESS || is_finalized != 0) fail("the program has finalised MPI");
    sending_.remove_if([](Message& old) { return is_finished(old.requests); });
    Message& sent = sending_.emplace_back(Message{message, {}});
    for (int other = 0; other < size; ++other) {
      if (other == rank) continue;
      check(MPI_Isend(sent.text.data(), static_cast<int>(sent.text.size()), MPI_BYTE, other, 0, comm_,
                      &sent.requests.emplace_back()));
    }
  }

  std::optional<std::string> receive(int from) override {
    Message& message = arriving_[static_cast<std::size_t>(from)];
    if (message.requests.empty()) {
      int has_come = 0, bytes = 0;
      MPI_Message found = MPI_MESSAGE_NULL;
      MPI_Status status;
      check(MPI_Improbe(from, 0, comm_, &has_come, &found, &status));
      if (has_come == 0) return std::nullopt;
      check(MPI_Get_count(&status, MPI_BYTE, &bytes));
      message.text.resize(static_cast<std::size_t>(bytes));
      check(MPI_Imrecv(message.text.data(), bytes, MPI_BYTE, &found, &message.requests.emplace_back()));
    }
    if (!is_finished(message.requests)) return std::nullopt;
    return std::move(message.text);
  }

  void start_all_reduce(const Tensor& buffer, parallel::ReduceOp op) override {
    const DType dtype = buffer.dtype();
    MPI_Datatype type = dtype == DType::i64 ? MPI_INT64_T : (dtype == DType::f32 ? MPI_FLOAT : MPI_DOUBLE);
    MPI_Op combine = op == parallel::ReduceOp::max ? MPI_MAX : (op == parallel::ReduceOp::min ? MPI_MIN : MPI_SUM);
    in_pieces(buffer, [&](void* data, int count, MPI_Request* request) {
      return MPI_Iallreduce(MPI_IN_PLACE, data, count, type, combine, comm_, request);
    });
  }

  void start_broadcast(const Tensor& buffer, int root) override {
    const auto width = static_cast<int>(element_size(buffer.dtype()));
    in_pieces(buffer, [&](void* data, int count, MPI_Request* request) {
      return MPI_Ibcast(data, count * width, MPI_BYTE, root, comm_, request);
    });
  }

  bool is_idle() override {
    sending_.remove_if([](Message& old) { return is_finished(old.requests); });
    if (!is_finished(collectives_)) return false;
    buffers_.clear();
    return sending_.empty();
  }

 private:
  struct Message {
    std::string text;
    std::vector<MPI_Request> requests;
  };

  static bool is_finished(std::vector<MPI_Request>& requests) {
    int is_done = 1;
    if (!requests.empty())
      check(MPI_Testall(static_cast<int>(requests.size()), requests.data(), &is_done, MPI_STATUSES_IGNORE));
    if (is_done != 0) requests.clear();
    return is_done != 0;
  }

  /// MPI counts in ints.
  template <class Start>
  void in_pieces(const Tensor& buffer, const Start& start) {
    constexpr std::int64_t piece = std::int64_t{1} << 24;
    const TensorImpl& whole = impl(buffers_.emplace_back(buffer));
    lend(whole, Use::update);
    for (std::int64_t first = 0; first < whole.numel; first += piece) {
      check(
          start(whole.at(first), static_cast<int>(std::min(piece, whole.numel - first)), &collectives_.emplace_back()));
    }
  }

  MPI_Comm comm_ = MPI_COMM_NULL;
  std::list<Message> sending_;
  std::vector<Message> arriving_;
  std::vector<MPI_Request> collectives_;
  /// MPI may write to them until their collectives are done, which after a timeout is never.
  std::vector<Tensor> buffers_;
};

/// MPI_Finalize waits for every rank, so a rank that has failed just exits, and the launcher ends the others.
void end_mpi(int status, void* world) {
  int is_finalized = 0;
  MPI_Finalized(&is_finalized);
  if (is_finalized == 0 && static_cast<World*>(world)->leave() && status == 0) MPI_Finalize();
}

parallel::ProcessGroup start(const parallel::ProcessGroupOptions& options) {
  int was_started = 0, threading = 0;
  MPI_Initialized(&was_started);
  if (was_started == 0 && launched_processes() == 0) return parallel::ProcessGroup(options);
  if (was_started == 0) {
    check(MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &threading));
    // Open MPI raises the errors of a non-blocking collective here, whatever its communicator.
    check(MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN));
  }
  auto transport = std::make_unique<MpiTransport>();
  if (transport->size == 1 && launched_processes() > 1) {
    fail("mpi::world: {} processes were launched but MPI sees one; use this MPI's own mpirun, or srun --mpi=pmix",
         launched_processes());
  }
  auto world = std::make_shared<World>(std::move(transport), options);
  if (was_started == 0) on_exit(end_mpi, world.get());
  return WorldAccess::group_of(std::move(world));
}

}  // namespace
}  // namespace detail

parallel::ProcessGroup mpi::world(const parallel::ProcessGroupOptions& options) {
  static const auto& group =
      *new parallel::ProcessGroup(detail::start(options));  // Never destroyed: it may hold GPU memory.
  return group;
}

}  // namespace sheaf
