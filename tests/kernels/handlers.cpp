// Handlers that report what they are given. They work through HIP's copies, so they need no kernel.

#include <atomic>
#include <chrono>
#include <sstream>
#include <stdexcept>
#include <thread>

#include "xla/ffi/api/ffi.h"

namespace ffi = xla::ffi;
using Stream = struct ihipStream_t *;
using Any = ffi::AnyBuffer;
using Out = ffi::Result<ffi::AnyBuffer>;

extern "C" {
int hipMemcpyAsync(void *, const void *, size_t, int, Stream);
int hipMemsetAsync(void *, int, size_t, Stream);
int hipMallocAsync(void **, size_t, Stream);
int hipFreeAsync(void *, Stream);
int hipStreamSynchronize(Stream);
int hipGetDevice(int *), hipSetDevice(int), hipGetLastError();
}

static std::ostringstream journal;

extern "C" const char *TakeJournal() {
  static std::string taken;
  taken = journal.str();
  journal.str("");
  return taken.c_str();
}

static ffi::Error Check(int status) {
  return status == 0 ? ffi::Error::Success() : ffi::Error::Internal("HIP status " + std::to_string(status));
}

static ffi::Error Copy(Stream stream, void *to, const void *from, size_t size) {
  return Check(size == 0 ? 0 : hipMemcpyAsync(to, from, size, 4, stream));
}

static auto OnStream() { return ffi::Ffi::Bind().Ctx<ffi::PlatformStream<Stream>>(); }

#define HANDLER(name, binding, ...)    \
  static auto name##Body = __VA_ARGS__; \
  XLA_FFI_DEFINE_HANDLER_SYMBOL(name, name##Body, binding)

// Copies the bytes that the `size` attribute counts, or else all.
HANDLER(CopyBytes, OnStream().Arg<Any>().Ret<Any>().Attrs(), [](Stream stream, Any x, Out y, ffi::Dictionary attributes) {
  size_t size = attributes.contains("size") ? *attributes.get<int64_t>("size") : x.size_bytes();
  return Copy(stream, y->untyped_data(), x.untyped_data(), size);
});

static void Describe(const Any &buffer) {
  journal << static_cast<int>(buffer.element_type()) << "[";
  for (int64_t extent : buffer.dimensions()) journal << extent << ",";
  journal << (reinterpret_cast<uintptr_t>(buffer.untyped_data()) % 256 ? "]? " : "] ");
}

// Writes the number, the shape and any misalignment of each buffer into the journal, and zeroes its results.
HANDLER(Buffers, OnStream().RemainingArgs().RemainingRets(), [](Stream stream, ffi::RemainingArgs in, ffi::RemainingRets out) {
  for (size_t i = 0; i < in.size(); i++) Describe(*in.get<Any>(i));
  journal << "-> ";
  for (size_t i = 0; i < out.size(); i++) {
    Any result = **out.get<Any>(i);
    Describe(result);
    if (result.element_type() != ffi::TOKEN && result.size_bytes() > 0)
      hipMemsetAsync(result.untyped_data(), 0, result.size_bytes(), stream);
  }
  return ffi::Error::Success();
});

HANDLER(Attributes,
        ffi::Ffi::Bind().Attr<bool>("flag").Attr<int64_t>("whole").Attr<double>("real").Attr<uint8_t>("byte")
            .Attr<int16_t>("negative").Attr<float>("single").Attr<std::string_view>("text")
            .Attr<ffi::Span<const int32_t>>("list").Attr<ffi::Span<const double>>("splat").Attr<ffi::Dictionary>("nested"),
        [](bool flag, int64_t whole, double real, uint8_t byte, int16_t negative, float single, std::string_view text,
           ffi::Span<const int32_t> list, ffi::Span<const double> splat, ffi::Dictionary nested) {
          journal << flag << " " << whole << " " << real << " " << +byte << " " << negative << " " << single << " ";
          for (unsigned char letter : text) journal << +letter << ",";
          for (int32_t number : list) journal << " " << number;
          for (double number : splat) journal << " " << number;
          journal << " " << *nested.get<uint64_t>("large");
          return ffi::Error::Success();
        });

// Zeroes the first four bytes of a result that starts as its operand.
HANDLER(InPlace, OnStream().Arg<Any>().Ret<Any>(), [](Stream stream, Any x, Out y) {
  if (x.untyped_data() != y->untyped_data()) return ffi::Error::InvalidArgument("they are apart");
  return Check(hipMemsetAsync(y->untyped_data(), 0, 4, stream));
});

// Writes the first float of its operand into the journal.
HANDLER(Note, OnStream().Arg<ffi::Buffer<ffi::F32>>(), [](Stream stream, ffi::Buffer<ffi::F32> x) {
  float first;
  ffi::Error copied = Copy(stream, &first, x.untyped_data(), sizeof first);
  hipStreamSynchronize(stream);
  journal << first << " ";
  return copied;
});

HANDLER(ThroughScratch, OnStream().Ctx<ffi::ScratchAllocator>().Attr<int64_t>("size").Arg<Any>().Ret<Any>(),
        [](Stream stream, ffi::ScratchAllocator scratch, int64_t size, Any x, Out y) {
          std::optional<void *> room = scratch.Allocate(size, 4096);
          if (!room) return ffi::Error(ffi::ErrorCode::kResourceExhausted, "no scratch");
          if (reinterpret_cast<uintptr_t>(*room) % 4096) return ffi::Error::Internal("misaligned");
          void *own;
          if (int status = hipMallocAsync(&own, x.size_bytes(), stream)) return Check(status);
          Copy(stream, own, x.untyped_data(), x.size_bytes());
          Copy(stream, *room, own, x.size_bytes());
          hipFreeAsync(own, stream);
          return Copy(stream, y->untyped_data(), *room, x.size_bytes());
        });

HANDLER(Later, OnStream().Attr<bool>("fails").Arg<Any>().Ret<Any>(), [](Stream stream, bool fails, Any x, Out y) {
  ffi::Promise promise;
  ffi::Future future(promise);
  std::thread([=, promise = std::move(promise)]() mutable {
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
    Copy(stream, y->untyped_data(), x.untyped_data(), x.size_bytes());
    fails ? promise.SetError(ffi::Error(ffi::ErrorCode::kDataLoss, "too late")) : promise.SetAvailable();
  }).detach();
  return future;
});

// Takes scratch on a thread of its own until there is no more.
HANDLER(Hoard, ffi::Ffi::Bind().Ctx<ffi::ScratchAllocator>(), [](ffi::ScratchAllocator scratch) {
  std::thread([&] {
    while (scratch.Allocate(1 << 20)) journal << ".";
  }).join();
  return ffi::Error::Success();
});

HANDLER(Fail, ffi::Ffi::Bind().Attr<bool>("throws").Arg<Any>().Ret<Any>(), [](bool throws, Any, Out) {
  if (throws) throw std::runtime_error("thrown away");
  return ffi::Error(ffi::ErrorCode::kOutOfRange, "as asked");
});

// Reports its surroundings, and then spoils them for whoever comes next.
HANDLER(Surroundings, ffi::Ffi::Bind().Ctx<ffi::DeviceOrdinal>().Ctx<ffi::RunId>().Arg<Any>(), [](int32_t ordinal, ffi::RunId run, Any) {
  int current;
  hipGetDevice(&current);
  journal << ordinal << "," << current << "," << hipGetLastError() << "," << run.run_id << " ";
  hipSetDevice(0);
  hipSetDevice(1000);
  return ffi::Error::Success();
});

struct Tally {
  static ffi::TypeId id;
  std::string name;
  int count = 0;
  explicit Tally(std::string name) : name(name) { journal << "+" << name << " "; }
  ~Tally() { journal << "-" << name << " "; }
};
ffi::TypeId Tally::id = {};
static constexpr XLA_FFI_TypeInfo kTallyInfo = ffi::MakeTypeInfo<Tally>();
using NewTally = ffi::ErrorOr<std::unique_ptr<Tally>>;

extern "C" const void *TallyId() { return &Tally::id; }
extern "C" const void *TallyInfo() { return &kTallyInfo; }

HANDLER(Instantiate, ffi::Ffi::BindInstantiate().Attr<std::string_view>("name"),
        [](std::string_view name) -> NewTally { return std::make_unique<Tally>(std::string(name)); });
HANDLER(Prepare, ffi::Ffi::BindPrepare(), []() -> NewTally { return std::make_unique<Tally>("prepared"); });
HANDLER(Initialize, ffi::Ffi::BindInitialize().Ctx<ffi::Prepared<Tally>>(),
        [](Tally *) -> NewTally { return std::make_unique<Tally>("initialized"); });
HANDLER(Count, ffi::Ffi::Bind().Ctx<ffi::State<Tally>>().Ctx<ffi::Initialized<Tally>>(), [](Tally *site, Tally *run) {
  journal << site->name << ++site->count << "/" << ++run->count << " ";
  return ffi::Error::Success();
});

struct Setting {
  static ffi::TypeId id;
  int64_t value;
};
ffi::TypeId Setting::id = {77};

HANDLER(ReadSetting, ffi::Ffi::Bind().Ctx<ffi::UserData<Setting>>(), [](Setting *setting) {
  journal << setting->value;
  return ffi::Error::Success();
});

// Copies as many bytes as its string is long.
extern "C" void Legacy(Stream stream, void **buffers, const char *, size_t length) {
  Copy(stream, buffers[1], buffers[0], length);
}
