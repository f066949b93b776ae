# Spends a part of its time under each of several chains of calls. A comment marks each line that a test expects.
# Run: perl crossing.pl
use strict;
use utf8;
use threads;
use List::Util 'first';
use Time::HiRes qw(clock_gettime CLOCK_THREAD_CPUTIME_ID);

sub clock { clock_gettime(CLOCK_THREAD_CPUTIME_ID) }

sub hot {
    my ($acc) = @_;
    $acc = ($acc * 31 + $_) & 0xFFFFFF for 1 .. 10_000; # hot
    return $acc;
}

sub spin {
    my $stop = clock() + ($_[0] // 0.12);
    hot(1) while clock() < $stop; # spin
}

package Shop::Cart {
    sub open { total() }

    sub total {
        ::first {
            größe(); # total
        } 1;
    }

    sub größe { ::spin() }
}

sub descend { $_[0] ? descend($_[0] - 1) : spin() }
sub compare { eval { caught() }; 0 }
sub caught { spin() }
sub order { my @sorted = sort { compare() } 1, 2 }
sub in_thread { spin() }

Shop::Cart::open();
descend(3000);
order();
threads->create(\&in_thread)->join;
for my $n (1 .. 20) {
    eval "sub spin_$n { spin(0.025) } sub made_$n { spin_$n() } made_$n()";
    delete @main::{"spin_$n", "made_$n"};
}
