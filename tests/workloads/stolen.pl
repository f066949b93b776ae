# Reads the clock for two seconds under 30 frames, and prints the part of that time in which it did not run.
# Run: perl stolen.pl
use strict;
use Time::HiRes qw(clock_gettime CLOCK_MONOTONIC);

sub watch {
    my ($clock, $gaps) = (CLOCK_MONOTONIC, 0);
    my $last = clock_gettime($clock);
    for (my $stop = $last + 2; $last < $stop;) {
        my $step = clock_gettime($clock) - $last;
        $gaps += $step if $step > 1.5e-6;
        $last += $step;
    }
    return $gaps / 2;
}

sub dive { my ($depth) = @_; return $depth ? dive($depth - 1) : watch() }

printf "%.5f\n", dive(30);
