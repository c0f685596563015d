//! The custom operator that decodes and suppresses the boxes of an SSD head.

use super::nms::overlap;
use crate::ir::DType::F32;
use crate::ir::{
    AxisMap, Dim, Effect, Encoded, Encoding, Fact, Integers, Operands, Operator, Run, Tensor, Work,
    operands, shape_of,
};
use crate::support::diagnostic::{Result, ensure};
use crate::support::flexbuffer::{Flex, Map, decode_numbers, encode};

/// Gives boxes, classes, scores and their count, all as float32. The lists are padded with zeros.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct DetectionPostProcess {
    pub max_detections: i32,
    pub max_classes_per_detection: i32,
    pub detections_per_class: Option<i32>,
    pub num_classes: i32,
    /// Whether each class is suppressed on its own.
    pub use_regular_nms: bool,
    pub score_threshold: f32,
    pub iou_threshold: f32,
    /// What the encodings of y, x, height and width are divided by.
    pub scales: [f32; 4],
}

operands!(DetectionPostProcess { ENCODINGS: Data, SCORES: Data, ANCHORS: Data });

impl Operator for DetectionPostProcess {
    const EFFECT: Effect = Effect::UNFOLDED;

    fn infer(&self, x: Operands<Fact>) -> Result<Vec<Fact>> {
        let [encodings, scores, anchors] = x.first();
        let ([_, count, width], [_, _, columns]) =
            (encodings.of_rank("the encodings")?, scores.of_rank("the scores")?);
        let has = |x: &Fact, shape: &[Dim]| x.may_equal(&Fact::new(F32, shape));
        let fits = has(encodings, &[Dim::Fixed(1), count, width])
            && has(scores, &[Dim::Fixed(1), count, columns])
            && has(anchors, &[count, Dim::Fixed(4)])
            && width.fixed().is_none_or(|width| width >= 4)
            && columns
                .fixed()
                .is_none_or(|columns| (0..=1).contains(&(columns - i64::from(self.num_classes))));
        ensure!(fits, InvalidModel, "{encodings}, {scores} and {anchors} do not fit one another");
        let slots = i64::from(self.max_detections) * i64::from(self.max_classes_per_detection);
        let shapes: [&[i64]; 4] = [&[1, slots, 4], &[1, slots], &[1, slots], &[1]];
        Ok(shapes.map(|shape| Fact::new(F32, shape_of(shape))).into())
    }

    fn eval(&self, x: Operands<Tensor>, run: &mut Run) -> Result<Vec<Tensor>> {
        let ([encodings, scores, anchors], slots) = (x.first(), run.shape()?[1]);
        let (codes, anchors) = (encodings.f32s()?, anchors.f32s()?);
        let pairs = codes.chunks(encodings.shape()[2] as usize).zip(anchors.as_chunks().0);
        let boxes = Vec::from_iter(pairs.map(|(code, anchor)| self.decoded(code, anchor)));
        let (columns, scores) = (scores.shape()[2] as usize, scores.f32s()?);
        let rows = Vec::from_iter(
            scores.chunks(columns).map(|row| &row[columns - self.num_classes as usize..]),
        );
        let (found, count) = if self.use_regular_nms {
            self.by_class(&boxes, &rows)
        } else {
            self.by_box(&boxes, &rows)
        };
        let slot = |at: i64| found.get(at as usize).copied().flatten();
        let list = |part: &dyn Fn([usize; 2]) -> f32| {
            Tensor::from_f32s(
                F32,
                &[1, slots],
                (0..slots).map(|at| slot(at).map_or(0.0, part)).collect(),
            )
        };
        let corners =
            (0..slots).flat_map(|at| slot(at).map_or([0.0; 4], |[anchor, _]| boxes[anchor]));
        Ok(vec![
            Tensor::from_f32s(F32, &[1, slots, 4], corners.collect())?,
            list(&|[_, class]| class as f32)?,
            list(&|[anchor, class]| rows[anchor][class])?,
            Tensor::from_f32s(F32, &[1], vec![count as f32])?,
        ])
    }

    fn encode(&self, _: Operands<Fact>) -> Result<Encoding<'_>> {
        let sizes = [
            ("max_detections", Some(self.max_detections)),
            ("max_classes_per_detection", Some(self.max_classes_per_detection)),
            ("detections_per_class", self.detections_per_class),
            ("num_classes", Some(self.num_classes)),
        ];
        let mut options = Map::from([
            ("use_regular_nms", Flex::Bool(self.use_regular_nms)),
            ("nms_score_threshold", Flex::Float(self.score_threshold)),
            ("nms_iou_threshold", Flex::Float(self.iou_threshold)),
        ]);
        options.extend(
            sizes.into_iter().filter_map(|(name, size)| Some((name, Flex::Int(size?.into())))),
        );
        options.extend(Self::SCALE_NAMES.into_iter().zip(self.scales.map(Flex::Float)));
        Ok(Encoding::Custom { name: Self::NAME, options: encode(&options), source: None })
    }

    fn decode(from: &Encoded) -> Option<Self> {
        let mut options = decode_numbers(from.custom_options(Self::NAME)?)?;
        let mut take = |name: &str| options.remove(name).flatten();
        let size = |size: f64| (1.0..=i32::MAX.into()).contains(&size).then_some(size as i32);
        let [y, x, h, w] = Self::SCALE_NAMES.map(|name| take(name).map(|scale| scale as f32));
        let decoded = Self {
            max_detections: size(take("max_detections")?)?,
            max_classes_per_detection: size(take("max_classes_per_detection")?)?,
            detections_per_class: match take("detections_per_class") {
                Some(count) => Some(size(count)?),
                None => None,
            },
            num_classes: size(take("num_classes")?)?,
            use_regular_nms: take("use_regular_nms").is_some_and(|flag| flag != 0.0),
            score_threshold: take("nms_score_threshold")? as f32,
            iou_threshold: take("nms_iou_threshold")? as f32,
            scales: [y?, x?, h?, w?],
        };
        // TensorFlow leaves attributes of its own there, which the kernel does not read.
        options.keys().all(|name| name.starts_with('_')).then_some(decoded)
    }

    fn integers(&self) -> Integers {
        Integers::NONE
    }

    fn axis_maps(&self, x: Operands<Fact>, y: &[Fact]) -> Vec<AxisMap> {
        AxisMap::global(x, y)
    }

    fn work(&self, x: Operands<Fact>, y: &[Fact]) -> Work {
        Work::steps(x.iter().chain(y))
    }
}

/// The anchor and the class in each slot, and the count that the operator gives.
type Found = (Vec<Option<[usize; 2]>>, usize);

impl DetectionPostProcess {
    pub const NAME: &str = "TFLite_Detection_PostProcess";
    pub const SCALE_NAMES: [&str; 4] = ["y_scale", "x_scale", "h_scale", "w_scale"];
    const DEFAULT_PER_CLASS: i32 = 100;

    fn decoded(&self, code: &[f32], anchor: &[f32; 4]) -> [f32; 4] {
        let scaled = |at: usize| f64::from(code[at]) / f64::from(self.scales[at]);
        let [(y, down), (x, across)] = [0, 1].map(|axis| {
            let size = f64::from(anchor[axis + 2]);
            (
                (scaled(axis) * size + f64::from(anchor[axis])) as f32,
                (0.5 * libm::exp(scaled(axis + 2)) * size) as f32,
            )
        });
        [y - down, x - across, y + down, x + across]
    }

    /// The anchors that survive, best first.
    fn suppress(&self, boxes: &[[f32; 4]], score: impl Fn(usize) -> f32, most: i32) -> Vec<usize> {
        let mut order =
            Vec::from_iter((0..boxes.len()).filter(|&at| score(at) >= self.score_threshold));
        order.sort_by(|&a, &b| score(b).total_cmp(&score(a)));
        let mut kept = Vec::<usize>::new();
        for next in order {
            let is_apart =
                |&other: &usize| overlap(boxes[other], boxes[next]) <= self.iou_threshold;
            kept.extend((kept.len() < most as usize && kept.iter().all(is_apart)).then_some(next));
        }
        kept
    }

    fn by_class(&self, boxes: &[[f32; 4]], rows: &[&[f32]]) -> Found {
        let most =
            self.detections_per_class.unwrap_or(Self::DEFAULT_PER_CLASS).min(self.max_detections);
        let of_class = |class: usize| {
            self.suppress(boxes, |at| rows[at][class], most)
                .into_iter()
                .map(move |anchor| [anchor, class])
        };
        let mut found = Vec::from_iter((0..self.num_classes as usize).flat_map(of_class));
        found.sort_by(|&[a, i], &[b, j]| rows[b][j].total_cmp(&rows[a][i]));
        found.truncate(self.max_detections as usize);
        (found.iter().copied().map(Some).collect(), found.len())
    }

    fn by_box(&self, boxes: &[[f32; 4]], rows: &[&[f32]]) -> Found {
        let best =
            Vec::from_iter(rows.iter().map(|row| row.iter().copied().fold(f32::MIN, f32::max)));
        let kept = self.suppress(boxes, |at| best[at], self.max_detections);
        let slots = |&anchor: &usize| {
            let mut classes = Vec::from_iter(0..rows[anchor].len());
            classes.sort_by(|&a, &b| rows[anchor][b].total_cmp(&rows[anchor][a]));
            (0..self.max_classes_per_detection as usize)
                .map(move |rank| Some([anchor, *classes.get(rank)?]))
        };
        (kept.iter().flat_map(slots).collect(), kept.len())
    }
}
