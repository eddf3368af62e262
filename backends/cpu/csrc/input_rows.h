// Rows of activations, in the forms that the weights which will meet them need.
#pragma once
#include "kernels.h"
#include "product.h"

namespace esker {

class InputRows {
 public:
  InputRows(const float* floats, int width, int64_t rows, bool quantized, Scratch& scratch)
      : floats_(floats),
        width_(width),
        row_blocks_(quantized ? width / Int8Block::kLength : 0),
        blocks_(scratch.take<Int8Block>(rows * row_blocks_)) {}

  Input operator[](int64_t row) const { return {floats_ + row * width_, blocks(row)}; }
  Int8Block* blocks(int64_t row) const { return blocks_ + row * row_blocks_; }

  void quantize_all(const Launch& launch) const {
    if (row_blocks_ == 0) return;
    launch.for_rows(width_, [&](int64_t row) {
      for (int i = 0; i < row_blocks_; ++i)
        quantize(floats_ + row * width_ + i * Int8Block::kLength, blocks(row)[i]);
    });
  }

 private:
  const float* floats_;
  int width_, row_blocks_;
  Int8Block* blocks_;
};

}  // namespace esker
