#pragma once

#include <algorithm>
#include <vector>

#include "tests/emulation/machine.h"

namespace emulation
{

/* A set of device bytes, by their offsets in the arena. It is a bitmap, allocated in chunks. */
class ByteSet
{
  public:
    __attribute__((noinline)) void add(size_t offset, size_t size)
    {
        for_each_word(offset, size, [&](size_t word, uint64_t bits) {
            used_chunk(word / CHUNK_WORDS).words[word % CHUNK_WORDS] |= bits;
        });
    }

    /* A quicker way to add the bytes of one load or store. */
    template <size_t SIZE> void add(size_t offset)
    {
        size_t word = offset / WORD_BITS;
        Chunk *chunk = chunks[word / CHUNK_WORDS];

        if (chunk == nullptr || offset % SIZE != 0) {
            add(offset, SIZE);
        } else {
            chunk->words[word % CHUNK_WORDS] |= ((1UL << SIZE) - 1) << offset % WORD_BITS;
        }
    }

    void add(const ByteSet &other)
    {
        for (size_t index : other.used) {
            const Chunk &source = *other.chunks[index];
            Chunk &target = used_chunk(index);

            for (size_t word = 0; word < CHUNK_WORDS; word++) {
                target.words[word] |= source.words[word];
            }
        }
    }

    bool has_any(size_t offset, size_t size) const
    {
        uint64_t found = 0;

        for_each_word(offset, size, [&](size_t word, uint64_t bits) {
            const Chunk *chunk = chunks[word / CHUNK_WORDS];

            found |= chunk != nullptr ? chunk->words[word % CHUNK_WORDS] & bits : 0;
        });
        return found != 0;
    }

    __attribute__((target("popcnt"))) size_t count() const
    {
        size_t total = 0;

        for (size_t index : used) {
            for (uint64_t word : chunks[index]->words) {
                total += (size_t)__builtin_popcountll(word);
            }
        }
        return total;
    }

    void clear()
    {
        for (size_t index : used) {
            delete chunks[index];
            chunks[index] = nullptr;
        }
        used.clear();
    }

  private:
    static constexpr size_t WORD_BITS = 64;
    static constexpr size_t CHUNK_WORDS = 512;

    struct Chunk {
        uint64_t words[CHUNK_WORDS];
    };

    template <typename Visit> static void for_each_word(size_t offset, size_t size, Visit visit)
    {
        while (size > 0) {
            size_t first = offset % WORD_BITS;
            size_t count = std::min(size, WORD_BITS - first);

            visit(offset / WORD_BITS, UINT64_MAX >> (WORD_BITS - count) << first);
            offset += count;
            size -= count;
        }
    }

    Chunk &used_chunk(size_t index)
    {
        if (chunks[index] == nullptr) {
            chunks[index] = new Chunk();
            used.push_back(index);
        }
        return *chunks[index];
    }

    /* Sets are static, so this starts as nulls without a page of it being touched. */
    Chunk *chunks[ARENA_SIZE / WORD_BITS / CHUNK_WORDS];
    std::vector<size_t> used;
};

} // namespace emulation
