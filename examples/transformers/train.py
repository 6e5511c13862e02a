"""Teach a tiny BERT whether most of a sequence's tokens come from the upper half of its words."""

import argparse

import torch
from transformers import (
    BertConfig,
    BertForSequenceClassification,
    Trainer,
    TrainingArguments,
    set_seed,
)

from trocar import TransformersCallback

WORDS, LENGTH = 20, 9


def sequences(count, seed):
    tokens = torch.randint(WORDS, (count, LENGTH), generator=torch.Generator().manual_seed(seed))
    return [{"input_ids": row, "label": int(row.median() >= WORDS / 2)} for row in tokens]


def accuracy(result):
    return {"accuracy": (result.predictions.argmax(1) == result.label_ids).mean()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=9)
    parser.add_argument("--learning-rate", type=float, default=3e-3)
    parser.add_argument("--weight-decay", type=float, default=0)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--checkpoint")
    parser.add_argument("--output", default="model")
    options = parser.parse_args()

    set_seed(options.seed)
    config = BertConfig(
        vocab_size=WORDS,
        pad_token_id=None,
        hidden_size=16,
        intermediate_size=32,
        num_hidden_layers=1,
        num_attention_heads=2,
    )
    arguments = TrainingArguments(
        options.output,
        num_train_epochs=options.epochs,
        learning_rate=options.learning_rate,
        weight_decay=options.weight_decay,
        per_device_train_batch_size=16,
        eval_strategy="epoch",
        save_strategy="no",
        seed=options.seed,
    )
    callback = TransformersCallback(options.checkpoint)
    trainer = Trainer(
        BertForSequenceClassification(config),
        arguments,
        train_dataset=sequences(256, seed=1),
        eval_dataset=sequences(128, seed=2),
        compute_metrics=accuracy,
        callbacks=[callback],
    )
    trainer.train(resume_from_checkpoint=callback.resume_from)
    trainer.save_model()


if __name__ == "__main__":
    main()
