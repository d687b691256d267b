"""Kaldi's byte formats: specifiers, tables, nnet3 egs and models, PLDA and .conf files."""
