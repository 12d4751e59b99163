// Calls a user's function so that no C++ exception reaches Rust, where it would end the process.

#include <cstddef>
#include <cxxabi.h>
#include <exception>

extern "C" void *pjrt_rocm_error_of_exception(const char *what);

template <typename Function> static void *guarded(Function function) {
  try {
    return function();
  } catch (const std::exception &exception) {
    return pjrt_rocm_error_of_exception(exception.what());
  } catch (abi::__forced_unwind &) {
    throw;
  } catch (...) {
    return pjrt_rocm_error_of_exception("of an unknown type");
  }
}

extern "C" void *pjrt_rocm_call_typed(void *(*handler)(void *), void *frame) {
  return guarded([&] { return handler(frame); });
}

extern "C" void *pjrt_rocm_call_legacy(void (*function)(void *, void **, const char *, size_t), void *stream,
                                       void **buffers, const char *config, size_t length) {
  return guarded([&]() -> void * {
    function(stream, buffers, config, length);
    return nullptr;
  });
}
