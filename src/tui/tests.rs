use ratatui::buffer::Buffer;
use ratatui::crossterm::event::{KeyCode, KeyModifiers, MouseButton, MouseEvent, MouseEventKind};
use ratatui::layout::Rect;
use ratatui::style::Color;

use super::*;
use emberprof_analysis::import::folded;
use emberprof_model::{Thread, ThreadId};

const STACKS: &str = "main;parse;read 30\nmain;parse;lex;read 10\nmain;parse 20\nmain;draw;blit 25\nmain;draw 15\n";

/// One sample a second, of which the last two are on a second thread.
fn explorer(stacks: &str) -> Explorer {
    let mut profile = folded::read(stacks.as_bytes()).unwrap();
    profile.threads.push(Thread::new(7, 8, "painter", "app"));
    for (sample, second) in profile.samples.iter_mut().zip(1..) {
        sample.time = second * 1_000_000_000;
        sample.thread = ThreadId::new(usize::from(second > 3));
    }
    let options = Options { title: "app".into(), ..Options::default() };
    Explorer::new(Arc::new(profile), options, false)
}

fn drawn(explorer: &mut Explorer, width: u16, height: u16) -> Buffer {
    while explorer.is_busy() {
        explorer.synchronise().unwrap();
        std::thread::yield_now();
    }
    let mut buffer = Buffer::empty(Rect::new(0, 0, width, height));
    screen::draw(explorer, buffer.area, &mut buffer);
    buffer
}

/// The lines of the screen after some keys, with single spaces.
fn after(explorer: &mut Explorer, keys: &str) -> Vec<String> {
    for key in keys.chars() {
        drawn(explorer, 80, 24);
        let code = match key {
            '\n' => KeyCode::Enter,
            '\x1b' => KeyCode::Esc,
            _ => KeyCode::Char(key),
        };
        explorer.press(code.into());
    }
    let line = |cells: &[ratatui::buffer::Cell]| {
        cells.iter().map(|cell| cell.symbol()).collect::<String>().split_whitespace().collect::<Vec<_>>().join(" ")
    };
    drawn(explorer, 80, 24).content.chunks(80).map(line).collect()
}

fn mouse(explorer: &mut Explorer, kind: MouseEventKind, column: u16, row: u16) {
    drawn(explorer, 80, 24);
    explorer.point(MouseEvent { kind, column, row, modifiers: KeyModifiers::NONE });
}

#[test]
fn a_function_leads_to_its_callers_and_escape_leads_back() {
    let mut explorer = explorer(STACKS);
    assert_eq!(after(&mut explorer, "")[4..6], ["40 40.0% 40 40.0% read", "25 25.0% 25 25.0% blit"]);
    assert_eq!(
        after(&mut explorer, "\n")[4..8],
        ["40 100.0% - read", "30 75.0% - parse", "30 75.0% main", "10 25.0% - lex"]
    );
    assert_eq!(after(&mut explorer, "\x1bo")[4], "100 100.0% main");
    assert_eq!(after(&mut explorer, "/DR\n")[4], "");
    assert_eq!(after(&mut explorer, "\x1b/dr\n")[4..6], ["15 15.0% 40 40.0% draw", ""]);
}

#[test]
fn a_tree_folds_and_a_search_opens_it() {
    let mut explorer = explorer(STACKS);
    assert_eq!(after(&mut explorer, "2C")[4..6], ["100 100.0% + main", ""]);
    let lines = after(&mut explorer, "/blit\n");
    assert_eq!(lines[5..8], ["60 60.0% 20 20.0% + parse", "40 40.0% 15 15.0% - draw", "25 25.0% 25 25.0% blit"]);
}

#[test]
fn the_flame_graph_has_true_widths_and_zooms() {
    let mut explorer = explorer(STACKS);
    assert_eq!(after(&mut explorer, "4")[3..7], ["|all", "|main", "|parse |draw", "|read |lex |blit"]);
    assert_eq!(drawn(&mut explorer, 80, 24)[(48, 5)].symbol(), "|");
    let lines = after(&mut explorer, "jjl\n");
    assert_eq!(lines[5..7], ["|draw", "|blit"]);
    assert_eq!(lines[22], "40 40.0%, self 15 15.0% draw");
}

#[test]
fn threads_and_ranges_narrow_by_keys_and_by_the_mouse() {
    let mut explorer = explorer(STACKS);
    assert_eq!(after(&mut explorer, "t")[5], "40 40.0% app/painter (8)");
    assert_eq!(after(&mut explorer, "j\n")[4], "25 62.5% 25 62.5% blit");
    assert_eq!(after(&mut explorer, "\x1b1T1.5..3.5\n")[4], "20 66.7% 30 100.0% parse");
    assert!(after(&mut explorer, "Tsoon\n")[23].contains("START..END"));
    mouse(&mut explorer, MouseEventKind::Down(MouseButton::Left), 0, 1);
    mouse(&mut explorer, MouseEventKind::Up(MouseButton::Left), 8, 1);
    assert_eq!(after(&mut explorer, "")[4], "30 100.0% 30 100.0% read");
    mouse(&mut explorer, MouseEventKind::Down(MouseButton::Left), 14, 2);
    assert_eq!(explorer.query.view, View::Tree);
}

#[test]
fn a_paused_recording_keeps_its_screen() {
    let mut explorer = explorer("");
    let grow = |explorer: &mut Explorer, stacks: &str| {
        explorer.update(Arc::new(folded::read(stacks.as_bytes()).unwrap()));
        explorer.synchronise().unwrap();
    };
    grow(&mut explorer, "early 1\n");
    assert!(after(&mut explorer, "p")[4].ends_with("early"));
    grow(&mut explorer, "early 1\nlate 5\n");
    assert!(after(&mut explorer, "")[4].ends_with("early"));
    after(&mut explorer, "p");
    explorer.synchronise().unwrap();
    assert!(after(&mut explorer, "")[4].ends_with("late"));
}

#[test]
fn any_keys_at_any_size_draw_only_text() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut explorer = explorer(&format!("{STACKS}main;\x1b[31m関数👩‍👩‍👧;{} 9\n", "a::b<c>;".repeat(60) + "leaf"));
    explorer.has_colour = false;
    let keys: Vec<KeyCode> = ("123456789jjjjkhl gGb+EC/nNfcsaotiTzZ<>xmpw?".chars().map(KeyCode::Char))
        .chain([KeyCode::Enter, KeyCode::Enter, KeyCode::Esc, KeyCode::Esc, KeyCode::Tab, KeyCode::Backspace])
        .collect();
    for _ in 0..1500 {
        explorer.press(keys[random.usize(..keys.len())].into());
        let kind = [MouseEventKind::Down, MouseEventKind::Up][random.usize(..2)](MouseButton::Left);
        if random.u8(..8) == 0 {
            explorer.point(MouseEvent {
                kind,
                column: random.u16(..70),
                row: random.u16(..20),
                modifiers: KeyModifiers::NONE,
            });
        }
        for cell in drawn(&mut explorer, random.u16(..70), random.u16(..20)).content {
            assert!(!cell.symbol().contains(char::is_control) && [cell.fg, cell.bg] == [Color::Reset; 2]);
        }
    }
}
