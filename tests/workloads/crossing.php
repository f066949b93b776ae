<?php
// Spends a part of its time under each of several chains of calls. A comment marks each line that a test expects.
// Run: php crossing.php

function clock() {
    $usage = getrusage();
    return $usage['ru_utime.tv_sec'] + $usage['ru_stime.tv_sec'] + ($usage['ru_utime.tv_usec'] + $usage['ru_stime.tv_usec']) / 1e6;
}

function hot($acc) {
    $i = 0;
    while ($i < 50000) $acc = ($acc * 31 + $i++) & 0xFFFFFF; // hot
    return $acc;
}

function spin($seconds = 0.12) {
    $stop = clock() + $seconds;
    while (clock() < $stop) hot(1); // spin
}

class Cart {
    static function open() { (new Cart)->total(); }

    function total() {
        array_map(function ($item) {
            $this->größe(); // total
        }, [1]);
    }

    function größe() { spin(); }
}

function match_words() {
    $text = str_repeat('ab cd ', 20000);
    for ($stop = clock() + 0.12; clock() < $stop;) preg_match_all('/(\w+)\s(\w+)\s\d/', $text);
}

function descend($depth) { $depth ? descend($depth - 1) : spin(); }
function produce() { spin(); yield 1; }
function relay() { yield from produce(); }
function forward() { yield from relay(); }
function consume() { foreach (forward() as $item); }
function resumed() { spin(); }
function in_fiber() { (new Fiber('resumed'))->start(); }

function litter() {
    for ($stop = clock() + 0.12; clock() < $stop;) {
        for ($i = 0; $i < 20000; $i++) {
            $cycle = new stdClass;
            $cycle->next = $cycle;
        }
    }
}

Cart::open();
match_words();
descend(3000);
consume();
class_exists('Fiber') ? in_fiber() : null;
litter();
