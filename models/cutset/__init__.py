"""Cutset fields: Gaussian fields on a lattice that are smooth except across curves."""

from grenander.models.curves import cut_edges
from grenander.models.cutset.arcs import BentArc, RigidArc
from grenander.models.cutset.cuts import Cutset, make_cutset
from grenander.models.cutset.density import CutsetField, FieldParameters
from grenander.models.cutset.exact import log_det, log_likelihood, simulate
from grenander.models.cutset.lattice import Lattice
from grenander.models.cutset.measured import Measurement, field_model
from grenander.models.cutset.model import FieldPriors, cutset_model, priors_from_data
from grenander.models.cutset.operator import operator_log_det
from grenander.models.cutset.relaxed import edges_near, relaxed_model
from grenander.models.cutset.survey import Survey, SurveyParameters, survey_model

__all__ = [
    "BentArc",
    "Cutset",
    "CutsetField",
    "FieldParameters",
    "FieldPriors",
    "Lattice",
    "Measurement",
    "RigidArc",
    "Survey",
    "SurveyParameters",
    "cut_edges",
    "cutset_model",
    "edges_near",
    "field_model",
    "log_det",
    "log_likelihood",
    "make_cutset",
    "operator_log_det",
    "priors_from_data",
    "relaxed_model",
    "simulate",
    "survey_model",
]
