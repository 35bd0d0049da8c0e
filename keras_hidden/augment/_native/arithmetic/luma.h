/* ITU-R 601 weights in 16-bit fixed point, as Pillow has them. */
#ifndef LUMA_H
#define LUMA_H

enum { LUMA_RED = 19595, LUMA_GREEN = 38470, LUMA_BLUE = 7471, LUMA_HALF = 32768 };

#endif
