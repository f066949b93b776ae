use super::*;

#[test]
fn patterns_are_posix_and_anchored_at_the_start() {
    for (pattern, text, matches) in [
        ("mir", "mirror  sets.sml: 17", true),
        ("irror", "mirror", false),
        ("a|b", "ba", true),
        ("a|b", "cb", false),
        ("f$", "f  a.sml: 1", false),
        (r"\d", "d", true),
        (r"\d", "1", false),
        (r"[\]", r"\", true),
        ("[]a]+$", "a]", true),
        ("[^]a]", "]", false),
        ("[-a]{2}", "-a", true),
        ("[a&&b~~]{2,}$", "&~a", true),
        ("[[:upper:][:digit:]x-z]{3}", "A1y", true),
        ("[[.ab.]c]{2}$", "abc", true),
        ("a()b}]", "ab}]", true),
        ("^*(a*)+b", "b", true),
        ("..$", "λ", true),
        ("λ", "λx", true),
        ("F", "f", false),
    ] {
        assert_eq!(pattern.parse::<Pattern>().unwrap().matches(text), matches, "{pattern} on {text}");
    }
}

#[test]
fn bad_patterns_are_refused_at_the_place() {
    for (pattern, at) in [
        ("", 0),
        ("a|", 2),
        ("(|a)", 1),
        ("ab(c", 2),
        ("a(", 1),
        ("a)", 1),
        ("a[bc", 1),
        ("*a", 0),
        ("a*?", 2),
        ("a{x}", 1),
        ("a{,2}", 1),
        ("a{2,1}", 1),
        ("[[:blank:]]", 1),
        ("[^[.ab.]]", 2),
        ("[a-]", 2),
        ("a\\", 1),
        ("(a{1000}){1000000}", 0),
    ] {
        assert_eq!(pattern.parse::<Pattern>().unwrap_err().at, at, "{pattern}");
    }
}

#[test]
fn bad_expressions_point_at_the_place() {
    let expressions = [
        "",
        "main",
        "(pred \"a\" \"b\")",
        "(or \"a\"\n  (nand))",
        "(and all",
        "(thresh 101)",
        r#"(to "\\.a(")"#,
        "all all",
    ];
    let errors = expressions.map(|text| text.parse::<Expression>().unwrap_err().to_string());
    insta::assert_snapshot!(errors.join("\n"));
}

#[test]
fn nesting_is_limited() {
    let nested =
        |depth, open: &str, inside, close: &str| format!("{}{inside}{}", open.repeat(depth), close.repeat(depth));
    assert!(nested(MAX_NESTING, "(not ", "all", ")").parse::<Expression>().is_ok());
    // Commands parse on the main thread, which has four times the stack of a test's.
    let deepest = nested(MAX_NESTING, "(b|c", "a", ")*");
    let parser = std::thread::Builder::new().stack_size(8 << 20).spawn(move || deepest.parse::<Pattern>().is_ok());
    assert!(parser.unwrap().join().unwrap());
    let errors = [
        nested(100_000, "(not ", "all", ")").parse::<Expression>().unwrap_err(),
        nested(100_000, "(", "a", ")").parse::<Pattern>().unwrap_err(),
    ];
    assert!(errors.iter().all(|error| error.problem.contains("at most 100") && error.to_string().len() < 300));
}

#[test]
fn percentages_are_reals_as_standard_ml_reads_them() {
    let read = ["5", "2.5", ".5", "1e1", "25e~1", "100", "5abc", "100.5", "-1", "nan", ""].map(leading_percentage);
    let good = [(5.0, ""), (2.5, ""), (0.5, ""), (10.0, ""), (2.5, ""), (100.0, ""), (5.0, "abc")].map(Some);
    assert_eq!(read[..], [&good[..], &[None; 4]].concat());
}

#[test]
fn garbage_never_panics_and_what_parses_compiles() {
    let pieces = "( ) [ ] { } \" \\ ; \n | * + ? ^ $ . - , [: :] [. .] alpha and not thresh all 1 λ a".split(' ');
    let pieces: Vec<&str> = pieces.chain([" "]).collect();
    let mut random = fastrand::Rng::with_seed(6);
    for _ in 0..5000 {
        let text: String = (0..random.usize(..10)).map(|_| pieces[random.usize(..pieces.len())]).collect();
        for error in [text.parse::<Expression>().err(), text.parse::<Pattern>().err()].into_iter().flatten() {
            assert!(error.to_string().ends_with('^') && !error.problem.contains("too large"), "{text:?}");
        }
    }
}
