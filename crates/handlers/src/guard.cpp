// Calls a user's function so that no C++ exception reaches Rust, where it would end the process.

#include <cstddef>
#include <cxxabi.h>
#include <exception>

using MakeError = void *(const char *what);

template <typename Function> static void *guarded(MakeError make_error, Function function) {
  try {
    return function();
  } catch (const std::exception &exception) {
    return make_error(exception.what());
  } catch (abi::__forced_unwind &) {
    throw;
  } catch (...) {
    return make_error("of an unknown type");
  }
}

extern "C" void *pjrt_rocm_call_typed(MakeError make_error, void *(*handler)(void *), void *frame) {
  return guarded(make_error, [&] { return handler(frame); });
}

extern "C" void *pjrt_rocm_call_legacy(MakeError make_error, void (*function)(void *, void **, const char *, size_t),
                                       void *stream, void **buffers, const char *config, size_t length) {
  return guarded(make_error, [&]() -> void * {
    function(stream, buffers, config, length);
    return nullptr;
  });
}
