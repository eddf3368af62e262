// Rows of activations, in the form that the weights which will meet them need.
#pragma once
#include "activations.h"
#include "kernels.h"

namespace esker {

class InputRows {
 public:
  InputRows(const float* floats, int width, int64_t rows, Form form, Scratch& scratch)
      : floats_(floats),
        width_(width),
        row_blocks_(includes(form, Form::kBlocks) ? width / Int8Block::kLength : 0),
        row_digits_(includes(form, Form::kDigits) ? row_blocks_ : 0),
        row_interleaved_(includes(form, Form::kInterleaved) ? row_blocks_ : 0),
        blocks_(scratch.take<Int8Block>(rows * row_blocks_)),
        digits_(scratch.take<Digits>(rows * row_digits_)),
        interleaved_(scratch.take<Int8Block>(rows * row_interleaved_)) {}

  Input operator[](int64_t row) const {
    return {floats_ + row * width_, blocks_ + row * row_blocks_, digits_ + row * row_digits_,
            interleaved_ + row * row_interleaved_};
  }

  bool is_quantized() const { return row_blocks_ > 0; }

  void set_block(int64_t row, int index, const float* values) const {
    Int8Block& block = blocks_[row * row_blocks_ + index];
    quantize(values, block);
    if (row_digits_) split(block, digits_[row * row_digits_ + index]);
    if (row_interleaved_) interleave(block, interleaved_[row * row_interleaved_ + index]);
  }

  int row_blocks() const { return row_blocks_; }

  void quantize_blocks(int64_t row, int first, int end) const {
    const float* values = floats_ + row * width_;
    fetch(values + first * Int8Block::kLength, (end - first) * Int8Block::kLength);
    fetch<true>(blocks_ + row * row_blocks_ + first, end - first);
    if (row_interleaved_) fetch<true>(interleaved_ + row * row_interleaved_ + first, end - first);
    for (int i = first; i < end; ++i) set_block(row, i, values + i * Int8Block::kLength);
  }

  void quantize_row(int64_t row) const { quantize_blocks(row, 0, row_blocks_); }

  void quantize_all(const Launch& launch) const {
    if (is_quantized()) launch.for_rows(width_, [&](int64_t row) { quantize_row(row); });
  }

 private:
  const float* floats_;
  int width_, row_blocks_, row_digits_, row_interleaved_;
  Int8Block* blocks_;
  Digits* digits_;
  Int8Block* interleaved_;
};

}  // namespace esker
