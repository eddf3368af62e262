// Rows of activations, in the form that the weights which will meet them need. In a wide row,
// the blocks are followed by as many for what their rounding left.
#pragma once
#include "activations.h"
#include "kernels.h"

namespace esker {

class InputRows {
 public:
  InputRows(const float* floats, int width, int64_t rows, Form form, bool wide, Scratch& scratch)
      : floats_(floats),
        width_(width),
        term_blocks_(includes(form, Form::kBlocks) ? width / Int8Block::kLength : 0),
        row_blocks_(wide ? 2 * term_blocks_ : term_blocks_),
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
    const int64_t at = row * row_blocks_ + index;
    round_into(at, values);
    if (row_blocks_ == term_blocks_) return;
    float rest[Int8Block::kLength];
    for (int i = 0; i < Int8Block::kLength; ++i)
      rest[i] = values[i] - blocks_[at].scale * blocks_[at].codes[i];
    round_into(at + term_blocks_, rest);
  }

  int term_blocks() const { return term_blocks_; }

  void quantize_blocks(int64_t row, int first, int end) const {
    const float* values = floats_ + row * width_;
    fetch(values + first * Int8Block::kLength, (end - first) * Int8Block::kLength);
    fetch<true>(blocks_ + row * row_blocks_ + first, end - first);
    if (row_interleaved_) fetch<true>(interleaved_ + row * row_interleaved_ + first, end - first);
    for (int i = first; i < end; ++i) set_block(row, i, values + i * Int8Block::kLength);
  }

  void quantize_row(int64_t row) const { quantize_blocks(row, 0, term_blocks_); }

  void quantize_all(const Launch& launch) const {
    if (is_quantized()) launch.for_rows(width_, [&](int64_t row) { quantize_row(row); });
  }

 private:
  void round_into(int64_t at, const float* values) const {
    quantize(values, blocks_[at]);
    if (row_digits_) split(blocks_[at], digits_[at]);
    if (row_interleaved_) interleave(blocks_[at], interleaved_[at]);
  }

  const float* floats_;
  int width_, term_blocks_, row_blocks_, row_digits_, row_interleaved_;
  Int8Block* blocks_;
  Digits* digits_;
  Int8Block* interleaved_;
};

}  // namespace esker
