"""Other people's models and training loops."""

import numpy as np
import pytest
import torch
import user_models
from sklearn.neighbors import KNeighborsRegressor
from support import needs_cuda, prompts
from torch.utils.data import DataLoader

from posterior_icl import GaussianProcess, Linear, PosteriorMean, evaluate
from posterior_icl.adapters import PFN, CausalModel, Regressor, TorchModel
from posterior_icl.feeds import GetBatch, PromptStream

PRIOR = Linear(3)
TASKS = PRIOR.sample(5, 7, 4)


class Gpt2Regressor(torch.nn.Module):
    """The layout of Garg et al.: x and y tokens alternate, and each x token predicts its y."""

    def __init__(self, dim):
        super().__init__()
        transformers = pytest.importorskip("transformers")
        sizes = {"n_positions": 32, "n_embd": 16, "n_layer": 2, "n_head": 2, "vocab_size": 2}
        config = transformers.GPT2Config(**sizes, initializer_range=0.5, bos_token_id=0, eos_token_id=0)
        self.backbone = transformers.GPT2Model(config)
        self.read_in, self.read_out = torch.nn.Linear(dim, 16), torch.nn.Linear(16, 1)

    def forward(self, xs, ys, inds=None):
        padded = torch.nn.functional.pad(ys[..., None], (0, xs.shape[2] - 1))
        tokens = self.read_in(torch.stack([xs, padded], dim=2).flatten(1, 2))
        predictions = self.read_out(self.backbone(inputs_embeds=tokens).last_hidden_state)[:, ::2, 0]
        return predictions if inds is None else predictions[:, inds]


def tensors(*arrays):
    return [torch.tensor(each, dtype=torch.float32) for each in arrays]


def test_a_hugging_face_gpt2():
    torch.manual_seed(0)
    model = Gpt2Regressor(3)
    answer = CausalModel(model, tokens=50)(*prompts(TASKS))
    assert all(each.training for each in model.modules())  # and its dropout was off meanwhile
    model.eval()
    for row, query in np.ndindex(5, 4):
        xs, ys = tensors(np.vstack([TASKS.x[row], TASKS.x_query[row, query]]), np.append(TASKS.y[row], 99))
        assert answer[row, query] == pytest.approx(model(xs[None], ys[None], inds=[7]).item(), abs=1e-4)
    assert answer.std(axis=1).min() > 0.01
    assert evaluate({"gpt2": CausalModel(model.bfloat16())}, PRIOR, 7, 20, 3)["bayes_ratio"].iloc[1] > 50


def small_pfn():
    pytest.importorskip("pfns")
    from pfns.model.bar_distribution import BarDistributionConfig
    from pfns.model.transformer_config import TransformerConfig

    bars = BarDistributionConfig(np.linspace(-3, 3, 25).tolist(), full_support=True)
    return TransformerConfig(bars, emsize=16, nhid=32, nlayers=2, model_extra_args={"zero_init": False})


@pytest.mark.parametrize("batch_first", [True, False])
def test_a_model_from_pfns(batch_first):
    torch.manual_seed(0)
    model = small_pfn().create_model().eval()
    logits = torch.cat([model(*tensors(*prompts(TASKS, [row]))) for row in range(5)]).detach()
    model.batch_first = batch_first
    adapter = PFN(model, tokens=25)
    np.testing.assert_allclose(adapter(*prompts(TASKS)), model.criterion.mean(logits), atol=1e-5)
    expected = -model.criterion(logits, *tensors(TASKS.y_query))
    np.testing.assert_allclose(adapter.log_density(*prompts(TASKS), TASKS.y_query), expected, rtol=1e-4)


def test_pfns_trains_on_a_prior_and_its_density_is_scored():
    config = small_pfn()
    from pfns.batch_shape_sampler import BatchShapeSamplerConfig
    from pfns.optimizer import OptimizerConfig
    from pfns.priors.prior import AdhocPriorConfig
    from pfns.train import MainConfig, train

    torch.manual_seed(0)
    prior = GaussianProcess(lengthscale=2)
    run = MainConfig(
        priors=[AdhocPriorConfig(get_batch_methods=GetBatch(prior), prior_kwargs={})],
        optimizer=OptimizerConfig("adamw", lr=0.01),
        model=config,
        batch_shape_sampler=BatchShapeSamplerConfig(32, max_seq_len=12, max_num_features=1),
        epochs=2,
        warmup_epochs=0,
        steps_per_epoch=40,
        num_workers=0,
        train_mixed_precision=False,
        verbose=False,
    )
    models = {"trained": train(run, "cpu", reusable_config=False)["model"], "new": config.create_model()}
    table = evaluate({name: PFN(it) for name, it in models.items()}, prior, 6, 100, 8, density=True)
    oracle, trained, new = table["excess_log_loss"]
    assert oracle == 0 < trained < new - 0.5


def test_a_scikit_learn_regressor_is_left_unfitted():
    estimator = KNeighborsRegressor(1)
    nearest = np.linalg.norm(TASKS.x_query[:, :, None] - TASKS.x[:, None], axis=-1).argmin(axis=-1)
    np.testing.assert_array_equal(
        Regressor(estimator)(*prompts(TASKS)), np.take_along_axis(TASKS.y, nearest, 1)
    )
    assert not hasattr(estimator, "n_features_in_")


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_cuda)])
def test_batches_are_bounded_and_as_the_model_is(device):
    seen = []

    class Spy(torch.nn.Linear):
        def forward(self, x, y, x_query):
            assert not self.training and not torch.is_grad_enabled()
            seen.append((x.dtype, y.device.type, len(x) * (x.shape[1] + x_query.shape[1])))
            return super().forward(x_query)

    evaluate({"spy": Spy(3, 1).to(device, torch.float16)}, PRIOR, 500, 64, 3000)
    assert {each[:2] for each in seen} == {(torch.float16, device)}
    assert max(each[2] for each in seen) <= TorchModel.tokens


def test_a_causal_function_of_numpy_arrays():
    adapter = CausalModel(PosteriorMean(PRIOR).prefixes, tensors=False)
    np.testing.assert_allclose(adapter(*prompts(TASKS)), PosteriorMean(PRIOR)(*prompts(TASKS)))


def test_the_wrong_adapter_is_an_error():
    with pytest.raises(ValueError, match=r"returned shape \[20, 7\], and CausalModel expected \[20, 8\]"):
        CausalModel(lambda xs, ys: ys[:, 1:])(*prompts(TASKS))
    with pytest.raises(ValueError, match="criterion"):
        PFN(user_models.Module())
    with pytest.raises(TypeError, match="'class'"):
        evaluate({"class": user_models.Module}, PRIOR)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_data_loader_never_repeats_a_prompt_unless_seeded_again():
    loader = DataLoader(
        PromptStream(PRIOR, 7, 2), batch_size=100, num_workers=2, multiprocessing_context="fork"
    )

    def epoch():
        return torch.cat([batch["y"] for _, batch in zip(range(8), loader, strict=False)])

    torch.manual_seed(0)
    first, second = epoch(), epoch()
    assert first.shape == (800, 7) and len(torch.cat([first, second]).unique(dim=0)) == 1600
    torch.manual_seed(0)
    assert torch.equal(epoch(), first)


def test_get_batch_in_both_layouts():
    pytest.importorskip("pfns")
    for batch_first, shape in ((True, (4, 9)), (False, (9, 4))):
        batch = GetBatch(PRIOR, batch_first)(4, 9, 3, single_eval_pos=5)
        assert (batch.x.shape, batch.target_y.shape) == ((*shape, 3), (*shape, 1))
    with pytest.raises(ValueError, match="num_features must be"):
        GetBatch(PRIOR)(4, 9, 2)
