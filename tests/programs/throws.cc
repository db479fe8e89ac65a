// `throws N` calls a function that catches an exception of its own, and in every other call throws one out.
#include <alloca.h>
#include <iostream>
#include <stdexcept>
#include <string>

namespace shapes {
__attribute__((noinline)) int area(int side) { return side * side; }
__attribute__((noinline)) int area(int width, int height) { return width * height; }
}

extern "C" __attribute__((noinline)) void thrower(int round) {
    try {
        throw 1;
    } catch (int) {
    }
    if (round % 2)
        throw std::runtime_error("round " + std::to_string(round));
}

int main(int argc, char **argv) {
    int rounds = std::stoi(argv[1]), caught = 0;
    // What `memset` does depends on alignment, so the stack is aligned alike wherever it starts.
    void *volatile padding = alloca((unsigned long)__builtin_frame_address(0) % 64);
    // The first exception sets the unwinder up, at a cost that depends on the state of the heap.
    try {
        throw std::runtime_error("first");
    } catch (...) {
    }
    for (int round = 0; round < rounds; round++) {
        try {
            thrower(round);
        } catch (const std::exception &) {
            caught++;
        }
    }
    std::cout << "caught " << caught << ", " << shapes::area(argc) + shapes::area(argc, 3) << std::endl;
}
