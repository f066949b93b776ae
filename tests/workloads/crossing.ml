(* OCaml that calls C, and is called back.
   Build: ocamlopt -g -o crossing-ml crossing.ml crossing_stubs.c
   Run:   ./crossing-ml callback   outer > via_relay > ml_relay > back > ml_spin > c_spin
          ./crossing-ml collect    outer > litter, which spends most of its time in the collector *)

external spin : int -> int = "ml_spin"
external relay : (int -> int) -> int -> int = "ml_relay"

let[@inline never] back seed = spin seed + 1

let[@inline never] via_relay seed = relay back seed + 2

let[@inline never] litter seed =
  let cells = ref [] in
  for i = 1 to 200_000 do
    cells := (i, seed) :: !cells
  done;
  List.length !cells + 1

let[@inline never] outer work =
  let acc = ref 1 in
  for _ = 1 to 80 do
    acc := work !acc
  done;
  !acc

let () = Printf.printf "%d\n" (outer (if Sys.argv.(1) = "callback" then via_relay else litter))
