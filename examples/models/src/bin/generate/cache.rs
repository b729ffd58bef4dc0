//! A paged KV cache, which all sequences share.

/// The tokens in a page.
pub const PAGE: usize = 16;

#[derive(Default)]
pub struct Sequence {
    pub tokens: Vec<u32>,
    /// How many of the tokens are in the cache.
    cached: usize,
    pages: Vec<i32>,
}

impl Sequence {
    pub fn new(tokens: &[u32]) -> Self {
        Self { tokens: tokens.to_vec(), ..Self::default() }
    }
}

/// The new tokens of several sequences, end to end, and their places in the cache.
#[derive(Default)]
pub struct Batch {
    pub tokens: Vec<u32>,
    pub positions: Vec<usize>,
    pub slots: Vec<i32>,
    pub query_starts: Vec<i32>,
    pub key_lengths: Vec<i32>,
    /// A row of pages for each sequence.
    pub block_table: Vec<i32>,
}

#[derive(Default)]
pub struct Cache {
    /// The keys and the values of each layer, with the axes [pages, heads, tokens, size].
    pub layers: Vec<[Vec<f32>; 2]>,
    /// It grows only when no page is free.
    pub pages: usize,
    free: Vec<i32>,
}

impl Cache {
    /// Finds room for the tokens that are not cached yet.
    pub fn batch<'a>(&mut self, sequences: impl IntoIterator<Item = &'a mut Sequence>) -> Batch {
        let (mut batch, mut rows) = (Batch { query_starts: vec![0], ..Batch::default() }, Vec::new());
        for Sequence { tokens, cached, pages } in sequences {
            pages.resize_with(tokens.len().div_ceil(PAGE), || self.take_page());
            let new = std::mem::replace(cached, tokens.len())..tokens.len();
            batch.tokens.extend(&tokens[new.clone()]);
            batch.slots.extend(new.clone().map(|at| pages[at / PAGE] * PAGE as i32 + (at % PAGE) as i32));
            batch.positions.extend(new);
            batch.query_starts.push(batch.tokens.len() as i32);
            batch.key_lengths.push(tokens.len() as i32);
            rows.push(pages);
        }
        let longest = rows.iter().map(|row| row.len()).max().unwrap_or(0);
        for row in rows {
            batch.block_table.extend((0..longest).map(|index| row.get(index).unwrap_or(&-1)));
        }
        batch
    }

    /// Takes back the pages of a sequence that has ended. They need no clearing.
    pub fn release(&mut self, sequence: Sequence) {
        self.free.extend(sequence.pages);
    }

    fn take_page(&mut self) -> i32 {
        self.free.pop().unwrap_or_else(|| {
            self.pages += 1;
            self.pages as i32 - 1
        })
    }
}
