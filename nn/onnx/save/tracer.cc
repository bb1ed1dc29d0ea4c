#include "nn/onnx/save/tracer.h"

#include "core/jobs/submit.h"
#include "core/kernels/elementwise-inl.h"
#include "core/ops/checks.h"
#include "nn/modules/walk.h"
#include "sheaf/ops.h"

namespace sheaf::detail {
namespace {

std::int64_t elements_in(std::int64_t bytes, DType dtype) {
  return bytes / static_cast<std::int64_t>(element_size(dtype));
}

/// Where `part` lies in the memory that starts at `first`.
Layout layout_within(const TensorImpl& part, const void* first) {
  Layout layout(part);
  layout.offset = elements_in(static_cast<const char*>(part.data) - static_cast<const char*>(first), part.dtype);
  return layout;
}

Shape flat_shape(const Storage& storage, DType dtype) {
  return {elements_in(static_cast<std::int64_t>(storage.bytes), dtype)};
}

bool fills_its_storage(const TensorImpl& x) { return x.is_contiguous && x.numel == flat_shape(*x.storage, x.dtype)[0]; }

std::string no_form(const char* op) { return fmt::format("{} has no ONNX form", op); }

void require_own_thread() {
  if (thread_context.replica != nullptr) fail("a DataParallel cannot be exported; export the module that it wraps");
}

}  // namespace

Tracer::Tracer(Sketch& sketch, const nn::Module& module) : sketch_(sketch) {
  walk_tensors(module, [&](const std::string& name, const Tensor& tensor, bool /*is_parameter*/) {
    if (tensor.is_contiguous() && tensor.numel() > 0) weights_.insert({impl(tensor).data, {name, tensor.detach()}});
  });
}

void Tracer::add_input(const std::string& key, const Tensor& tensor) {
  Storage& storage = *impl(tensor).storage;
  memories_[&storage] = {
      storage.lifetime(), {sketch_.add({"", {}, {}, tensor.dtype(), true, {}, key}), tensor.shape()}, true};
}

void Tracer::on_new(Storage& storage) {
  if (thread_context.replica == nullptr) memories_[&storage] = {storage.lifetime(), {}, !storage.is_from_cache()};
}

Tracer::Memory* Tracer::memory_of(const Storage& storage) {
  const auto found = memories_.find(&storage);
  return found != memories_.end() && !found->second.lifetime.expired() ? &found->second : nullptr;
}

Tracer::Memory& Tracer::writable(const Storage& storage) {
  if (Memory* memory = memory_of(storage)) return *memory;
  const auto weight =
      std::ranges::find(weights_, &storage, [](const auto& x) { return impl(x.second.tensor).storage.get(); });
  fail(
      "the module changes {}, and an ONNX model keeps nothing between calls; call eval(), or pass the state in and out "
      "by keys",
      weight != weights_.end() ? fmt::format(R"(its "{}")", weight->second.name) : "a tensor from outside the call");
}

Wire Tracer::read(const Tensor& tensor) {
  const TensorImpl& x = impl(tensor);
  if (x.numel == 0) return expanded(sketch_.number(0, x.dtype), {}, x.shape);
  const Memory* memory = memory_of(*x.storage);
  if (memory == nullptr || !memory->contents.wire.defined()) return read_constant(tensor);
  return read_part(memory->contents, layout_within(x, x.storage->data));
}

Wire Tracer::read_constant(const Tensor& tensor) {
  const TensorImpl& x = impl(tensor);
  if (auto found = weights_.upper_bound(x.data); found != weights_.begin()) {
    Weight& weight = (--found)->second;
    const TensorImpl& all = impl(weight.tensor);
    if (all.storage.get() == x.storage.get() && all.dtype == x.dtype && end_of(x) <= end_of(all)) {
      if (!weight.wire.defined()) weight.wire = sketch_.constant(weight.tensor, {}, weight.name);
      return read_part({weight.wire, all.shape}, layout_within(x, all.data));
    }
  }
  Shape distinct = x.shape;
  for (int axis = 0; axis < x.rank(); ++axis) distinct[axis] = x.strides[axis] != 0 ? distinct[axis] : 1;
  const Tensor value = alias(x, distinct, x.strides);
  // What was made in the call may yet be overwritten.
  return expanded(sketch_.constant(memory_of(*x.storage) != nullptr ? clone(value) : value), distinct, x.shape);
}

Whole Tracer::contents_around(const TensorImpl& part) {
  const Memory& memory = writable(*part.storage);
  if (memory.contents.wire.defined()) return memory.contents;
  const Shape all = flat_shape(*part.storage, part.dtype);
  if (!memory.is_written) return {expanded(sketch_.number(0, part.dtype), {}, all), all};
  return {read_constant(alias(part, all, {1}, -layout_within(part, part.storage->data).offset)), all};
}

Tensor Tracer::on_op(const OpCall& call, const std::function<Tensor()>& run) {
  require_own_thread();
  const Override<Tap*> untapped(thread_context.tap, nullptr);
  const Override<bool> busy(is_busy_, true);
  TracedCall traced = {sketch_, call, {}, DType::i64, {}};
  for (const Operand& input : call.inputs) {
    const bool is_tensor = input.tensor() != nullptr && input.tensor()->defined();
    traced.inputs.push_back(is_tensor ? read(*input.tensor()) : Wire());
  }
  if (call.out != nullptr) writable(*call.out->storage);
  const Whole around = call.out != nullptr && !fills_its_storage(*call.out) ? contents_around(*call.out) : Whole();

  Tensor result = run();
  // A copy, since the op's own result may be any view of a new storage.
  if (call.out == nullptr && !fills_its_storage(impl(result))) result = clone(result);
  const TensorImpl& out = call.out != nullptr ? *call.out : impl(result);
  if (out.numel == 0) return result;

  const auto* map = std::get_if<basic::Map>(&call.op);
  if (!call.inputs.empty()) traced.compute = compute_type(map != nullptr ? map->common : traced.inputs[0].dtype);
  traced.result = out.shape;
  Wire wire = cast(form_of(traced), out.dtype);
  if (!wire.defined()) {
    const bool is_data =
        std::ranges::any_of(traced.inputs, [&](Wire x) { return x.defined() && sketch_.strokes[x.number].is_data; });
    wire = sketch_.add({"", {}, {}, out.dtype, is_data, {}, {}, no_form(name_of(map->op))});
  }
  // One number is smaller than a tensor that is filled with it.
  Sketch::Stroke& stroke = sketch_.strokes[wire.number];
  if (!stroke.is_data && !stroke.value.defined() && stroke.op != "Expand") stroke.value = clone(detached_alias(out));

  Memory& memory = writable(*out.storage);
  memory.is_written = true;
  memory.contents = around.wire.defined()
                        ? scattered(around, offsets_of(sketch_, layout_within(out, out.storage->data)), wire, out.shape)
                        : Whole{wire, out.shape};
  return result;
}

void Tracer::on_job(const Job& job) {
  require_own_thread();
  if (is_busy_) return job.pass_to(next());
  if (const auto* draw = job.as<Random>()) {
    constexpr const char* obstacle =
        "an output depends on random numbers; call eval(), choose Interaction::greedy, or pass the noise in by a key";
    Memory& memory = writable(*draw->out.storage);
    memory.contents = {sketch_.add({"", {}, {}, draw->dtype, true, {}, {}, obstacle}),
                       flat_shape(*draw->out.storage, draw->dtype)};
    return job.pass_to(next());
  }
  const std::vector<Range> ranges = job.ranges();
  // With these as its inputs, an earlier obstacle is named first.
  std::vector<std::size_t> data;
  for (const Range& range : ranges) {
    const Memory* memory = memory_of(*range.first.storage);
    if (memory != nullptr && memory->contents.wire.defined() && sketch_.strokes[memory->contents.wire.number].is_data)
      data.push_back(memory->contents.wire.number);
  }
  const bool is_data = !data.empty();
  if (is_data && job.as<Lend>() != nullptr)
    fail(
        "the module reads a value on the host, with item(), to_vector(), data_ptr() or the like; choose with where() "
        "instead");
  if (is_data && job.as<Nonzero>() != nullptr)
    fail("nonzero, or indexing by a mask, gives a size that depends on the data; choose with where() instead");
  for (const Range& range : ranges) {
    if (range.use == Use::read) continue;
    Memory& memory = writable(*range.first.storage);
    memory.is_written = true;
    memory.contents = {is_data ? sketch_.add({"", data, {}, range.dtype, true, {}, {}, no_form(job.name)}) : Wire(),
                       flat_shape(*range.first.storage, range.dtype)};
  }
  job.pass_to(next());
}

}  // namespace sheaf::detail
