/* The one function of bcryptprimitives.dll that uv calls. Wine 8 does not have that DLL. */
#include <windows.h>
#include <ntsecapi.h>

BOOL WINAPI ProcessPrng(PBYTE buffer, SIZE_T length) { return RtlGenRandom(buffer, (ULONG)length); }
