// For decoders whose weights are in the kit's form.
#pragma once
#include "staged/slots.h"

typedef Inputs Activations;

DEV Activations load_activations(Operands in, u32 group) { return load_inputs(in, group); }

DEV float product(const Weights& w, const Activations& x) { return multiply_add(w, x, 0.0f); }
