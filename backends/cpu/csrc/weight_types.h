// GGUF's weight types. To add one, write its decoder in types/ and name it in `with_type`.
#pragma once
#include "types/codebooks.h"
#include "types/floats.h"
#include "types/k_quants.h"
#include "types/linear.h"
#include "types/signed_codebooks.h"

namespace esker {

// Calls visit(Type{}) for the type with GGUF's `id`, if it is known.
template <class Visit>
void with_type(int id, Visit visit) {
  auto among = [&](auto... types) { ((types.kId == id ? visit(types) : void()), ...); };
  among(F32{}, F16{}, BF16{});
  among(Q8_0{}, Q5_1{}, Q5_0{}, Q4_1{}, Q4_0{}, Q2_0{});
  among(Q6_K{}, Q5_K{}, Q4_K{}, Q3_K{}, Q2_K{});
  among(MXFP4{}, IQ4_NL{}, IQ4_XS{}, IQ3_S{}, IQ3_XXS{});
  among(IQ2_S{}, IQ2_XS{}, IQ2_XXS{}, IQ1_M{}, IQ1_S{});
}

inline Form form_of(int id) {
  Form form = Form::kFloats;
  with_type(id, [&](auto type) { form = decltype(type)::Run::kForm; });
  return form;
}

}  // namespace esker
