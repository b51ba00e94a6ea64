"""The distribution of a new subject's parameters, under either kind of multilevel fit."""

import abc
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from jaxhmm._jax.batching import member
from jaxhmm._jax.modules import changed
from jaxhmm.analysis.intercepts import links_of_entries
from jaxhmm.data.tables.covariates import terms_of
from jaxhmm.data.tables.dataset import Dataset
from jaxhmm.model.hmm import HMM
from jaxhmm.model.parameters import parameters_of, with_values
from jaxhmm.model.predictors.link_terms import Offsets
from jaxhmm.model.predictors.subject_offsets import varying, with_links
from jaxhmm.posterior.draws import Drawn, reported


class Population(eqx.Module):
    """A subject's links are `centres` + `roots` @ z, where z is standard normal.

    Attributes:
        models: [draw] of the group.
        centres: [draw, subject, link].
        roots: [draw, link, z].
    """

    models: HMM
    centres: Any
    roots: Any

    @staticmethod
    def of(drawn: Drawn, data: Dataset, count: int) -> "Population":
        """For the data's subjects, from `count` draws that are evenly spread over the chains."""
        total = drawn.draws.transition.shape[0] * drawn.draws.transition.shape[1]
        chosen = np.unravel_index(
            np.arange(count) * total // count, drawn.draws.transition.shape[:2]
        )
        if drawn.groups is None:
            return _Independent.build(drawn, data, chosen)
        return _Correlated.build(drawn, data, chosen)

    def links_at(self, z: Any) -> Any:
        """[draw, subject, link], from [draw, subject, z]."""
        return self.centres + z @ self.roots.mT

    def mean(self) -> "Population":
        """With one draw, in the middle of these."""
        models = with_values(
            self.models, [p.transform.mean(p.value, 0)[None] for p in parameters_of(self.models)]
        )
        return type(self)(models, self.centres.mean(0)[None], self.roots.mean(0)[None])

    @abc.abstractmethod
    def with_subjects(self, links: Any) -> HMM:
        """[draw] models for the data, whose subjects have those [draw, subject, link] links."""


class _Correlated(Population):
    """Of a plain multilevel fit, in which every parameter differs between subjects."""

    @classmethod
    def build(cls, drawn: Drawn, data: Dataset, chosen: Any) -> Population:
        from scipy.linalg import block_diag  # slow to import

        models, groups = member((drawn.draws, drawn.groups or []), chosen)
        count = len(models.transition)
        centres = []
        for p, group in zip(varying(models), groups, strict=True):
            columns = [i for i, *_ in terms_of(data.columns.covariates, p.name.partition(".")[0])]
            design = np.ones((len(data.lengths), 1))
            if columns:
                design = np.hstack([design, np.asarray(data.covariates)[:, columns]])
            means = np.einsum("st,drtc->dsrc", design, group.coefficients[:, :, : design.shape[1]])
            centres.append(means.reshape(count, len(design), -1))
        roots = [
            block_diag(*(x for group in groups for x in np.linalg.cholesky(group.covariance[i])))
            for i in range(count)
        ]
        return cls(models, np.concatenate(centres, -1), np.stack(roots))

    def with_subjects(self, links: Any) -> HMM:
        rows = []
        for p in varying(self.models):
            shape = (1, *p.value.shape[1:]) if p.axes == 1 else p.value.shape[1:]
            shape = (shape[0], shape[1] - p.transform.is_row)
            rows.append(links[..., : shape[0] * shape[1]].reshape(*links.shape[:2], *shape))
            links = links[..., shape[0] * shape[1] :]
        return with_links(member(self.models, np.s_[:, None]), rows)


class _Independent(Population):
    """Of a fit with (1 | id). Its links are those of every entry of each array with offsets."""

    @classmethod
    def build(cls, drawn: Drawn, data: Dataset, chosen: Any) -> Population:
        models = member(reported(drawn.draws), chosen)
        count = len(models.transition)
        targets = {p.name: p for p in parameters_of(models)}
        centres = []
        sds = []
        for term in _offsets(models):
            links = links_of_entries(targets[term.target]).reshape(count, -1)
            sds.append(term.sd.reshape(count, -1))
            centres.append(np.where(sds[-1] > 0, links, 0))
        sd = np.hstack(sds)
        # Entries that the states share have the same sd at every draw, and the same offset.
        kinds = np.unique(sd, axis=1, return_inverse=True)[1].ravel()
        takes = (kinds[:, None] == np.unique(kinds[sd[0] > 0])).astype(float)
        by_subject = np.repeat(np.hstack(centres)[:, None], len(data.subject_names), 1)
        return cls(models, by_subject, sd[..., None] * takes)

    def with_subjects(self, links: Any) -> HMM:
        xp: Any = jnp if isinstance(links, jax.Array) else np
        offsets = xp.moveaxis(links - self.centres, 1, -1)
        terms = []
        for term in self.models.terms:
            if isinstance(term, Offsets):
                size = term.sd[0].size
                values = offsets[:, :size].reshape(*term.sd.shape, -1)
                term = changed(term, values=values)
                offsets = offsets[:, size:]
            terms.append(term)
        return changed(self.models, terms=tuple(terms))


def _offsets(model: HMM) -> list[Offsets]:
    return [term for term in model.terms if isinstance(term, Offsets)]
