"""sentence-transformers: encoding, searching, cross-encoders, and training with its losses."""

from tests.libraries.sweep import case, noise, on_pytorch, same_weights

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
QUESTIONS = ["What do cats eat?", "Who wrote Hamlet?", "How deep is the sea?", "When does the market open?"]
ANSWERS = [
    "Mice, mostly.",
    "A play by Shakespeare.",
    "Eleven kilometres in places.",
    "Stalls are set up at dawn.",
]
WRONG = ["Trains run late.", "Blue is a colour.", "Bread needs yeast and time.", "No."]

ENCODINGS = {
    "plain": {"batch_size": 3},
    "tensor": {
        "convert_to_tensor": True,
        "normalize_embeddings": True,
        "truncate_dim": 32,
        "prompt": "query: ",
    },
    "tokens": {"output_value": "token_embeddings"},
    "binary": {"precision": "ubinary"},
}


@case(over=ENCODINGS)
def encode(how):
    from sentence_transformers import SentenceTransformer

    return SentenceTransformer(MINILM).encode(QUESTIONS + ANSWERS, **ENCODINGS[how])


@case(over=["bfloat16", "float16"], tolerance=3e-2)
def encode_in_half_precision(dtype):
    from sentence_transformers import SentenceTransformer

    return SentenceTransformer(MINILM, model_kwargs={"dtype": dtype}).encode(
        QUESTIONS, convert_to_tensor=True
    )


@case(over=["sentence-transformers/all-mpnet-base-v2", "intfloat/e5-small-v2"])
def other_model(name):
    from sentence_transformers import SentenceTransformer

    return SentenceTransformer(name).encode(QUESTIONS)


@case
def encode_in_two_processes():
    from sentence_transformers import SentenceTransformer

    return SentenceTransformer(MINILM).encode(QUESTIONS, device=["cpu", "cpu"], chunk_size=2)


@case
def search_and_evaluate():
    from sentence_transformers import SentenceTransformer, util
    from sentence_transformers.sentence_transformer import evaluation

    model = SentenceTransformer(MINILM)
    questions, answers = (model.encode(each, convert_to_tensor=True) for each in (QUESTIONS, ANSWERS))
    names = "abcd"
    evaluators = (
        evaluation.InformationRetrievalEvaluator(
            dict(zip(names, QUESTIONS)), dict(zip(names, ANSWERS)), {name: {name} for name in names}
        ),
        evaluation.TripletEvaluator(QUESTIONS, ANSWERS, WRONG),
        evaluation.EmbeddingSimilarityEvaluator(QUESTIONS, ANSWERS, [0.1, 0.9, 0.5, 0.3]),
    )
    return {
        "scores": [
            each(questions, answers) for each in (util.cos_sim, util.euclidean_sim, util.manhattan_sim)
        ],
        "hits": util.semantic_search(questions, answers, top_k=2),
        "pairs": [pair[1:] for pair in util.paraphrase_mining(model, QUESTIONS + ANSWERS, max_pairs=4)],
        "groups": util.community_detection(noise(3, 8).repeat(3, 1) + noise(9, 8) / 50, min_community_size=2),
        "evaluations": [{name: float(value) for name, value in each(model).items()} for each in evaluators],
    }


@case
def cross_encoder():
    from sentence_transformers import CrossEncoder

    model = CrossEncoder("cross-encoder/ms-marco-MiniLM-L6-v2")
    return model.predict(list(zip(QUESTIONS, ANSWERS))), model.rank(QUESTIONS[1], ANSWERS)


def save_tiny_bert(head, **settings):
    import transformers

    config = transformers.BertConfig(
        hidden_size=16, num_hidden_layers=1, num_attention_heads=2, intermediate_size=32, **settings,
        hidden_dropout_prob=0.0, attention_probs_dropout_prob=0.0,
    )  # fmt: skip
    same_weights(getattr(transformers, head)(config)).save_pretrained("bert")
    transformers.AutoTokenizer.from_pretrained(MINILM).save_pretrained("bert")
    return "bert"


def train(trainer_class, arguments_class, model, loss, columns):
    """Each step takes all the rows, so the order in which they are drawn does not count."""
    from datasets import Dataset

    arguments = arguments_class(
        "run", num_train_epochs=3, learning_rate=0.05, optim="sgd", logging_steps=1, report_to="none"
    )
    trainer = trainer_class(model=model, args=arguments, train_dataset=Dataset.from_dict(columns), loss=loss)
    trainer.train()
    return [[each["loss"], each["grad_norm"]] for each in trainer.state.log_history[:3]]


PAIRS = {"anchor": QUESTIONS, "positive": ANSWERS}
SCORED = PAIRS | {"label": [0.1, 0.9, 0.5, 0.3]}
TRIPLETS = PAIRS | {"negative": WRONG}
CLASSES = {"text": QUESTIONS + ANSWERS, "label": [0, 1] * 4}
LOSSES = {
    "MultipleNegativesRankingLoss": TRIPLETS,
    "CachedMultipleNegativesRankingLoss": PAIRS,
    "MatryoshkaLoss": PAIRS,
    "CosineSimilarityLoss": SCORED,
    "CoSENTLoss": SCORED,
    "AnglELoss": SCORED,
    "MarginMSELoss": TRIPLETS | SCORED,
    "OnlineContrastiveLoss": PAIRS | {"label": [0, 1, 1, 0]},
    "TripletLoss": TRIPLETS,
    "BatchAllTripletLoss": CLASSES,
    "BatchHardTripletLoss": CLASSES,
    "BatchSemiHardTripletLoss": CLASSES,
}


@case(over=LOSSES, tolerance=2e-3)
def training(name):
    import sentence_transformers as library
    from sentence_transformers.sentence_transformer import losses

    model = library.SentenceTransformer(save_tiny_bert("BertModel"))
    more = (losses.MultipleNegativesRankingLoss(model), [16, 4]) if name == "MatryoshkaLoss" else ()
    loss = getattr(losses, name)(model, *more)
    classes = library.SentenceTransformerTrainer, library.SentenceTransformerTrainingArguments
    return train(*classes, model, loss, LOSSES[name]), model.encode(QUESTIONS)


LISTS = {
    "query": QUESTIONS,
    "documents": [list(each) for each in zip(ANSWERS, WRONG)],
    "label": [[1.0, 0.0]] * 4,
}
RANKING_LOSSES = {
    "BinaryCrossEntropyLoss": SCORED,
    "LambdaLoss": LISTS,
    "ListNetLoss": LISTS,
    "ListMLELoss": LISTS,
}


@case(over=RANKING_LOSSES, tolerance=2e-3)
def training_a_cross_encoder(name):
    import sentence_transformers as library
    from sentence_transformers.cross_encoder import losses

    model = library.CrossEncoder(save_tiny_bert("BertForSequenceClassification", num_labels=1))
    classes = library.CrossEncoderTrainer, library.CrossEncoderTrainingArguments
    history = train(*classes, model, getattr(losses, name)(model), RANKING_LOSSES[name])
    return history, model.predict(list(zip(QUESTIONS, ANSWERS)))


def exchange(writes):
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer import modules

    if writes:
        parts = (
            modules.CNN(16, 4, [1, 3]),
            modules.Pooling(8, ["max", "weightedmean", "lasttoken"]),
            modules.Dense(24, 4),
        )
        SentenceTransformer(modules=[modules.Transformer(save_tiny_bert("BertModel")), *parts]).save("model")
    return SentenceTransformer("model").encode(QUESTIONS)


@case
def saved_by_pytorch():
    return exchange(on_pytorch())


@case(eagerflow_first=True)
def saved_by_eagerflow():
    return exchange(not on_pytorch())


@case
def sparse_encoder():
    from sentence_transformers import SparseEncoder

    return SparseEncoder(save_tiny_bert("BertForMaskedLM")).encode(QUESTIONS)
