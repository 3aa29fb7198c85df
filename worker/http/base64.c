#include "worker/http/base64.h"

#include <openssl/evp.h>

#include "common/sizes.h"

/* OpenSSL counts in ints. Pieces whose size is a multiple of three get no padding. */
#define PIECE_SIZE (3 * MEBIBYTE)

Status append_base64(Buffer *buffer, const void *data, size_t size)
{
    TRY(buffer_reserve(buffer, 4 * divide_up(size, 3) + 1));

    for (size_t done = 0; done < size; done += PIECE_SIZE) {
        buffer->size += (size_t)EVP_EncodeBlock((unsigned char *)buffer->data + buffer->size,
                                                (const unsigned char *)data + done,
                                                (int)smaller(PIECE_SIZE, size - done));
    }
    return success();
}
