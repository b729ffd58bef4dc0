// The one function of bcryptprimitives.dll that Rust's standard library calls, for a Wine that lacks it.

#include <windows.h>
// It needs the types above.
#include <ntsecapi.h>

__declspec(dllexport) BOOL WINAPI ProcessPrng(BYTE* data, SIZE_T size) {
  return RtlGenRandom(data, (ULONG)size);
}
