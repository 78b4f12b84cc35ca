/* <wspool/dtype.h> as the library sees it: with wspool's own structs, so that the binary does
 * not depend on which dlpack.h the build machine has. Include it before the public headers. */
#ifndef WSPI_DTYPE_H
#define WSPI_DTYPE_H

#ifndef WSP_NO_DLPACK
#define WSP_NO_DLPACK
#endif
#include <wspool/dtype.h>

/* Values of DLDeviceType. */
#define WSPI_DLPACK_CPU 1
#define WSPI_DLPACK_OPENCL 4
#define WSPI_DLPACK_OTHER 12

#endif
