// Moves the rows that a band shares with the one before it to their new place in a line buffer.
#pragma once

struct Carry {
    Index buffer;
};

// A piece's rows are bytes of the whole tensor.
inline void run(const Carry& layer, const Piece& piece, const Memory& memory) {
    const Memory before{memory.buffers, memory.thread, memory.band - 1};
    char *from = before.at<char>(layer.buffer), *to = memory.at<char>(layer.buffer);
    if (from != to) {
        std::memmove(to + piece.begin, from + piece.begin, piece.end - piece.begin);
    }
}
