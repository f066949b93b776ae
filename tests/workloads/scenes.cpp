// Names with scopes, a lambda, a template, and an exception that is thrown twice.
// build: g++ -O0 -g -pg -o scenes scenes.cpp
namespace shapes {
struct Box {
    int side;
    Box(int side) : side(side) {}
    ~Box() {}
    int area(bool exact, long scale, int *where) { return side * side; }
};
template <class T> T same(T value) { return value; }
}

int global;

void thrower() {
    shapes::Box box(1);
    throw 1;
}

void again() {
    try { thrower(); } catch (...) { throw; }
}

int once() {
    static shapes::Box box(2);
    return box.area(true, 1234567, &global);
}

int main() {
    try { again(); } catch (int) {}
    once();
    shapes::same(200000);
    [](int) {}(1);
}
