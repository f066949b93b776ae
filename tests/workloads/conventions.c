// Arguments whose places differ between Arm's procedure call standard and x86-64's.
// build: gcc -O0 -g -o conventions conventions.c
struct floats { float x[3]; };
struct mixed { double a; int b; };
struct large { long v[5]; };

void homogeneous(struct floats f, double after, int n) {}
void in_general_registers(struct mixed m, double after, int n) {}
struct large by_address(struct large l, int n) { return l; }
int spilled(int a, int b, int c, int d, int e, int f, int g, struct mixed m, int last) { return last; }
long double quad(long double x, double after) { return -x; }

int main(void) {
    homogeneous((struct floats){{1, 2, 3}}, 4.5, 6);
    in_general_registers((struct mixed){1, 2}, 3.5, 4);
    by_address((struct large){{1}}, 2);
    spilled(1, 2, 3, 4, 5, 6, 7, (struct mixed){8, 9}, 10);
    quad(1.75, 2.5);
    return 0;
}
