(* churn allocates ten times as much as leak, and keeps nothing. What leak makes is kept, and is partly too large for
   the minor heap. It prints the runtime's count of bytes to standard error. Its argument is the number of rounds.
   Build: ocamlopt -g -o heap-ml heap.ml *)
let kept = ref []

let[@inline never] rec churn n acc = if n = 0 then acc else churn (n - 1) (n :: acc)

let[@inline never] leak n = kept := (Bytes.create 2400, List.init 100 (fun i -> i + n)) :: !kept

let () =
  let rounds = if Array.length Sys.argv > 1 then int_of_string Sys.argv.(1) else 40_000 in
  for i = 1 to rounds do
    ignore (Sys.opaque_identity (churn 2000 []));
    leak i
  done;
  Printf.eprintf "%.0f\n" (Gc.allocated_bytes ())
