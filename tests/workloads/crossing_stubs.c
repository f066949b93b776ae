// The C functions of crossing.ml.
#include <caml/callback.h>
#include <caml/mlvalues.h>

#include "crossing.c"

value ml_spin(value seed) { return Val_long(c_spin(Long_val(seed))); }

value ml_relay(value back, value seed) { return Val_long(Long_val(caml_callback(back, seed)) + 1); }
