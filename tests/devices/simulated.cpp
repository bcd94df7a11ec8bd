// A device of PyTorch's "PrivateUse1" kind. Its memory is the host's and its kernels are the CPU's, but it has a GPU's
// rules: it refuses tensors and generators of the CPU, and draws noise from a generator of its own.
#include <ATen/CPUGeneratorImpl.h>
#include <ATen/EmptyTensor.h>
#include <ATen/core/Tensor.h>
#include <ATen/detail/PrivateUse1HooksInterface.h>
#include <ATen/native/CPUFallback.h>
#include <ATen/ops/_reshape_alias_native.h>
#include <ATen/ops/as_strided_native.h>
#include <ATen/ops/set_native.h>
#include <ATen/ops/unfold_native.h>
#include <ATen/ops/view_native.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>
#include <c10/core/impl/alloc_cpu.h>
#include <c10/util/ScopeExit.h>

#include <cstring>

using namespace at;
using std::optional;

// Switches that simulated.py sets.
extern "C" {
bool lacks_float64 = false;
bool lacks_kernels = false;
}

namespace {

const Device DEVICE(DeviceType::PrivateUse1, 0);
const Stream STREAM(Stream::DEFAULT, DEVICE);
const DispatchKeySet KEYS(DispatchKey::PrivateUse1);

// What PyTorch asks of every device.

struct HostAllocator : Allocator {
  DataPtr allocate(size_t bytes) override {
    void* memory = bytes ? c10::alloc_cpu(bytes) : nullptr;
    return {memory, memory, &c10::free_cpu, DEVICE};
  }
  void copy_data(void* target, const void* source, size_t bytes) const override { memcpy(target, source, bytes); }
} allocator;

struct Guard : c10::impl::DeviceGuardImplInterface {
  DeviceType type() const override { return DEVICE.type(); }
  DeviceIndex deviceCount() const noexcept override { return 1; }
  Device getDevice() const override { return DEVICE; }
  Device exchangeDevice(Device) const override { return DEVICE; }
  void setDevice(Device) const override {}
  void uncheckedSetDevice(Device) const noexcept override {}
  Stream getStream(Device) const noexcept override { return STREAM; }
  Stream getDefaultStream(Device) const override { return STREAM; }
  Stream exchangeStream(Stream) const noexcept override { return STREAM; }
  void record(void**, const Stream&, const DeviceIndex, const c10::EventFlag) const override {}
  void block(void*, const Stream&) const override {}
  bool queryEvent(void*) const override { return true; }
  void destroyEvent(void*, const DeviceIndex) const noexcept override {}
};

struct Hooks : PrivateUse1HooksInterface {
  bool hasPrimaryContext(DeviceIndex) const override { return true; }
  bool isBuilt() const override { return true; }
  bool isAvailable() const override { return true; }
};

// Making and copying tensors, for which there is no falling back on the CPU.

ScalarType check_dtype(optional<ScalarType> wanted) {
  auto dtype = c10::dtype_or_default(wanted);
  bool is_wide = dtype == kDouble || dtype == kComplexDouble;
  TORCH_CHECK_TYPE(!(lacks_float64 && is_wide), "The simulated device has no float64");
  return dtype;
}

Tensor make_empty(IntArrayRef sizes, optional<ScalarType> dtype, optional<Layout>, optional<Device>, optional<bool>,
                  optional<MemoryFormat> format) {
  return at::detail::empty_generic(sizes, &allocator, KEYS, check_dtype(dtype), format);
}

Tensor make_strided(IntArrayRef sizes, IntArrayRef strides, optional<ScalarType> dtype, optional<Layout>,
                    optional<Device>, optional<bool>) {
  return at::detail::empty_strided_generic(sizes, strides, &allocator, KEYS, check_dtype(dtype));
}

// The same memory, as a tensor of the CPU.
Tensor view_on_host(const Tensor& tensor) {
  if (tensor.is_cpu()) return tensor;
  DataPtr memory(tensor.storage().mutable_data(), Device(kCPU));
  Storage storage(Storage::use_byte_size_t(), tensor.storage().nbytes(), std::move(memory), nullptr, false);
  auto view = at::detail::make_tensor<TensorImpl>(std::move(storage), DispatchKeySet(DispatchKey::CPU), tensor.dtype());
  view.unsafeGetTensorImpl()->set_sizes_and_strides(tensor.sizes(), tensor.strides(), tensor.storage_offset());
  return view;
}

const Tensor& resize(const Tensor& tensor, IntArrayRef sizes, optional<MemoryFormat> format) {
  if (tensor.sizes() == sizes && !format) return tensor;
  tensor.unsafeGetTensorImpl()->set_sizes_contiguous(sizes);
  if (format) tensor.unsafeGetTensorImpl()->empty_tensor_restride(*format);
  const Storage& storage = tensor.storage();
  size_t needed = (tensor.numel() + tensor.storage_offset()) * tensor.itemsize();
  if (needed > storage.nbytes()) {
    DataPtr larger = allocator.allocate(needed);
    if (storage.nbytes()) memcpy(larger.get(), storage.data(), storage.nbytes());
    storage.set_data_ptr_noswap(std::move(larger));
    storage.set_nbytes(needed);
  }
  return tensor;
}

Tensor copy_values(const Tensor& source, const Tensor& target, bool /*non_blocking*/) {
  view_on_host(target).copy_(view_on_host(source));
  return target;
}

Tensor resize_and_copy(const Tensor& source, const Tensor& target) {
  target.resize_(source.sizes());
  return copy_values(source, target, false);
}

Tensor& set_storage(Tensor& tensor, Storage storage, int64_t offset, IntArrayRef sizes, IntArrayRef strides) {
  TensorImpl* impl = tensor.unsafeGetTensorImpl();
  impl->set_storage_keep_dtype(storage);
  if (strides.empty()) {
    impl->set_sizes_contiguous(sizes);
    impl->set_storage_offset(offset);
  } else {
    impl->set_sizes_and_strides(sizes, strides, offset);
  }
  return tensor;
}

Scalar read_item(const Tensor& tensor) { return view_on_host(tensor).item(); }

// Whether `tensor.data = other` is allowed, as it is between the CPU and a GPU.
bool can_swap_data(const Tensor& tensor, const Tensor& other) { return tensor.layout() == other.layout(); }

// Every other operation.

Generator generator = at::detail::createCPUGenerator();

void swap_generators() {
  Generator host = at::detail::getDefaultCPUGenerator();
  Tensor state = host.get_state();
  host.set_state(generator.get_state());
  generator.set_state(state);
}

// Like a GPU, it takes from the CPU only indices, and single numbers that it does not write to.
void refuse_host_arguments(const FunctionSchema& schema, ArrayRef<IValue> values) {
  const std::string& name = schema.name();
  bool is_indexing = name == "aten::index" || name.find("index_put") != std::string::npos;
  for (size_t position = 0; position < values.size(); position++) {
    const Argument& argument = schema.arguments()[position];
    const IValue& value = values[position];
    bool is_written = argument.alias_info() && argument.alias_info()->isWrite();
    std::vector<Tensor> tensors;
    if (value.isTensor()) tensors = {value.toTensor()};
    if (value.isTensorList() && !is_indexing) tensors = value.toTensorVector();
    for (const Tensor& tensor : tensors) {
      TORCH_CHECK(!tensor.defined() || !tensor.is_cpu() || (tensor.dim() == 0 && !is_written),
                  "Expected all tensors to be on the same device, but ", argument.name(), " of ", name,
                  " is on the CPU");
    }
    TORCH_CHECK(!value.isGenerator(), "Expected a generator of the simulated device, but ", name, " got the CPU's");
  }
}

void run_on_host(const c10::OperatorHandle& operation, torch::jit::Stack* stack) {
  TORCH_CHECK(!lacks_kernels, "no kernel image is available for execution on the device\nA long hint follows.");
  refuse_host_arguments(operation.schema(), torch::jit::last(stack, operation.schema().arguments().size()));
  bool is_random = operation.hasTag(Tag::nondeterministic_seeded);
  if (is_random) swap_generators();
  auto swap_back = c10::make_scope_exit([&] {
    if (is_random) swap_generators();
  });
  at::native::cpu_fallback(operation, stack);
}

}  // namespace

extern "C" void register_device() {
  c10::SetAllocator(DEVICE.type(), &allocator);
  RegisterPrivateUse1HooksInterface(new Hooks());
  c10::impl::DeviceGuardImplRegistrar(DEVICE.type(), new Guard());
}

// Between two calls, the functions of the CPU's generator act on the device's.
extern "C" void exchange_generators() { swap_generators(); }

TORCH_LIBRARY_IMPL(_, PrivateUse1, library) {
  library.fallback(torch::CppFunction::makeFromBoxedFunction<&run_on_host>());
}

TORCH_LIBRARY_IMPL(_, AutocastPrivateUse1, library) { library.fallback(torch::CppFunction::makeFallthrough()); }

TORCH_LIBRARY_IMPL(aten, PrivateUse1, library) {
  library.impl("empty.memory_format", make_empty);
  library.impl("empty_strided", make_strided);
  library.impl("as_strided", native::as_strided_tensorimpl);
  library.impl("view", native::view);
  library.impl("unfold", native::unfold);
  library.impl("_reshape_alias", native::_reshape_alias);
  library.impl("resize_", resize);
  library.impl("_copy_from", copy_values);
  library.impl("_copy_from_and_resize", resize_and_copy);
  library.impl("_local_scalar_dense", read_item);
  library.impl("_has_compatible_shallow_copy_type", can_swap_data);
  library.impl("set_.source_Storage", native::set_);
  library.impl("set_.source_Storage_storage_offset", set_storage);
  // These would otherwise look for a convolution that the device has written itself.
  library.impl("convolution", torch::CppFunction::makeFromBoxedFunction<&run_on_host>());
  library.impl("convolution_backward", torch::CppFunction::makeFromBoxedFunction<&run_on_host>());
}
