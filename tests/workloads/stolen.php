<?php
// Reads the clock for two seconds under 30 frames, and prints the part of that time in which it did not run.
// Run: php stolen.php
function watch() {
    $gaps = 0;
    for ($last = hrtime(true), $stop = $last + 2000000000; $last < $stop; $last += $step) {
        $step = hrtime(true) - $last;
        if ($step > 1500) $gaps += $step;
    }
    return $gaps / 2e9;
}

function dive($depth) { return $depth ? dive($depth - 1) : watch(); }

printf("%.5f\n", dive(30));
