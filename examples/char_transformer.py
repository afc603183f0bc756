"""A small transformer learns to predict a text's next character, then writes some of its own.

By default the text is the language reference that ships with Python, for `help()`.
"""

import argparse
from pathlib import Path
from pydoc_data.topics import topics

import tinygrad_gd as torch
from tinygrad_gd import nn
from tinygrad_gd.nn import functional as F

CONTEXT, WIDTH, HEADS, BLOCKS, BATCH = 32, 64, 4, 2, 16


class Block(nn.Module):
    """Each position gathers from the positions before it, then works on what it has gathered."""

    def __init__(self):
        super().__init__()
        self.norm = nn.LayerNorm(WIDTH)
        self.qkv, self.project = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)
        self.mlp = nn.Sequential(
            nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 4 * WIDTH), nn.GELU(), nn.Linear(4 * WIDTH, WIDTH)
        )

    def forward(self, x):
        parts = self.qkv(self.norm(x)).unflatten(2, (3, HEADS, -1))
        q, k, v = parts.permute(2, 0, 3, 1, 4)  # Each is (batch, heads, length, width of a head).
        gathered = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.project(gathered.transpose(1, 2).flatten(2))
        return x + self.mlp(x)


class CharTransformer(nn.Module):
    def __init__(self, characters):
        super().__init__()
        self.character, self.position = (
            nn.Embedding(characters, WIDTH),
            nn.Embedding(CONTEXT, WIDTH),
        )
        self.blocks = nn.Sequential(*(Block() for _ in range(BLOCKS)))
        self.head = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, characters))

    def forward(self, codes):
        x = self.character(codes) + self.position(torch.arange(codes.shape[1]))
        return self.head(self.blocks(x))


def loss_on_random_passages(model, codes, count):
    passages = codes[torch.randint(len(codes) - CONTEXT, (count, 1)) + torch.arange(CONTEXT + 1)]
    return F.cross_entropy(model(passages[:, :-1]).flatten(0, 1), passages[:, 1:].flatten())


@torch.no_grad()
def continuation(model, codes, length):
    for _ in range(length):
        chances = F.softmax(model(codes[None, -CONTEXT:])[0, -1], 0)
        codes = torch.cat([codes, torch.multinomial(chances, 1)])
    return codes[-length:].tolist()


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", nargs="?", type=Path, help="a text file in UTF-8")
    parser.add_argument("--steps", type=int, default=2000)
    options = parser.parse_args(arguments)
    if options.steps < 1:
        parser.error(f"--steps must be at least 1, not {options.steps}.")
    try:
        distinct_topics = dict.fromkeys(topics.values())
        text = options.file.read_text("utf-8") if options.file else "\n".join(distinct_topics)
    except (OSError, UnicodeDecodeError) as error:
        parser.error(f"Cannot read {options.file} as UTF-8 text: {error}")
    if len(text) < (least := 10 * (CONTEXT + 1)):
        parser.error(f"{options.file} has {len(text)} characters, but training needs {least}.")

    alphabet = sorted(set(text))
    code_of = {character: code for code, character in enumerate(alphabet)}
    codes = torch.tensor([code_of[character] for character in text])
    train, held_out = codes[: -(len(codes) // 10)], codes[-(len(codes) // 10) :]

    torch.manual_seed(0)
    model = CharTransformer(len(alphabet))
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
    for step in range(1, options.steps + 1):
        optimizer.zero_grad()
        loss_on_random_passages(model, train, BATCH).backward()
        optimizer.step()
        if step % 500 == 0 or step == options.steps:
            with torch.no_grad():
                loss = loss_on_random_passages(model, held_out, 256).item()
            print(f"step {step}: {loss:.3f} nats for each character of held-out text")
    print("".join(alphabet[code] for code in continuation(model, held_out[:CONTEXT], 300)))
    return loss


if __name__ == "__main__":
    main()
