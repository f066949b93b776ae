//! What the mouse does.

use ratatui::crossterm::event::{MouseButton, MouseEvent, MouseEventKind};
use ratatui::layout::Position;

use super::explorer::Explorer;
use super::query::View;
use emberprof_analysis::query::select::TimeRange;

const ROWS_PER_NOTCH: isize = 3;

impl Explorer {
    pub fn point(&mut self, MouseEvent { kind, column, row, .. }: MouseEvent) {
        let timeline = self.areas.timeline;
        let along = column.saturating_sub(timeline.x).min(timeline.width.saturating_sub(1));
        match kind {
            MouseEventKind::ScrollUp => self.move_by(-ROWS_PER_NOTCH),
            MouseEventKind::ScrollDown => self.move_by(ROWS_PER_NOTCH),
            MouseEventKind::Down(MouseButton::Left) if timeline.contains(Position::new(column, row)) => {
                self.drag = Some([along; 2]);
            }
            MouseEventKind::Down(MouseButton::Left) => self.click(Position::new(column, row)),
            MouseEventKind::Drag(MouseButton::Left) => self.drag = self.drag.map(|[from, _]| [from, along]),
            MouseEventKind::Up(MouseButton::Left) => {
                let graph = self.answer.as_ref().and_then(|answer| answer.analysis.timeline.as_ref());
                if let Some(([from, _], graph)) = self.drag.take().filter(|&[from, _]| from != along).zip(graph) {
                    let [start, end] =
                        [from.min(along), from.max(along) + 1].map(|at| graph.time_at(at, timeline.width));
                    self.choose_range(TimeRange { start, end });
                }
            }
            _ => {}
        }
    }

    /// A click on what the cursor is on already is Enter.
    fn click(&mut self, position: Position) {
        if std::mem::take(&mut self.shows_help) {
            return;
        }
        if let Some(&(_, view)) = self.areas.tabs.iter().find(|(area, _)| area.contains(position)) {
            return self.show(view);
        }
        let body = self.areas.body;
        let Some(answer) =
            self.answer.as_ref().filter(|it| it.query.view == self.query.view && body.contains(position))
        else {
            return;
        };
        let row = usize::from(position.y - body.y);
        let was_current = if self.query.view == View::Flame {
            let tree = &answer.analysis.tree;
            let level = self.flame.top + row;
            let rows = self.flame.layout(tree, body.width, level + 1);
            let mut cells = rows.get(level).into_iter().flatten();
            let Some(cell) = cells.find(|cell| (cell.x..cell.x + cell.width).contains(&(position.x - body.x))) else {
                return;
            };
            let was_current = self.flame.cursor(tree).0 == cell.node;
            self.flame.select(tree, cell.node);
            was_current
        } else {
            let list = &mut self.lists[self.query.view as usize];
            let was_current = list.cursor == list.top + row;
            list.move_to(&answer.table, list.top + row);
            was_current
        };
        if was_current {
            self.enter();
        }
    }
}
