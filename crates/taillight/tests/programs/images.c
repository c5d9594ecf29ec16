/* A real program: encodes a picture as JPEG and PNG, and decodes both, with Debian's stb libraries. */
#define STB_IMAGE_IMPLEMENTATION
#define STB_IMAGE_WRITE_IMPLEMENTATION
#define STBI_ONLY_JPEG
#define STBI_ONLY_PNG
#define STBI_NO_SIMD
#define STBI_NO_LINEAR
#include <stb/stb_image.h>
#include <stb/stb_image_write.h>

#ifndef SIDE
#define SIDE 96
#endif

int main(void) {
    static unsigned char pixels[SIDE * SIDE * 3];
    for (unsigned i = 0; i < sizeof pixels; i++)
        pixels[i] = i * i / 97 + i % 3 * 40;
    int width, height, channels;
    return !(stbi_write_jpg("picture.jpg", SIDE, SIDE, 3, pixels, 80) && stbi_load("picture.jpg", &width, &height, &channels, 0) &&
             stbi_write_png("picture.png", SIDE, SIDE, 3, pixels, 0) && stbi_load("picture.png", &width, &height, &channels, 0));
}
