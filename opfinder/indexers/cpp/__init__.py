"""Indexes C++, CUDA and Objective-C++."""
