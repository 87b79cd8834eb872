# Hooks into minitest, test-unit and RSpec when the project loads them. A failing test is reported,
# and does not fail the process, so that the command's later steps run.
if ENV["HANDRAIL_RESULTS"]
  require_relative "handrail_events"

  module HandrailRunners
    Events = HandrailEvents
    FILES = {}.compare_by_identity # the file that was being loaded when each class was defined

    # A class is part of a test's name, unless the file is named for it.
    def self.located(owner, method, name)
      definition = owner.instance_method(method) if owner.method_defined?(method)
      path, = definition.source_location if definition && definition.owner == owner
      path = FILES[owner] || path || $0 unless path && Events.unit(path) =~ Events::TEST_FILE
      stem = File.basename(path, ".rb").delete("_").downcase
      is_implied = owner.name.to_s.delete(":_").downcase.end_with?(stem)
      [path, is_implied ? name : [owner.name, name].compact.join("::")]
    end

    module Loader
      private

      def require(path)
        is_test = File.file?(path) && Events.unit(path) =~ Events::TEST_FILE
        is_test ? Events.isolated(path) { super } : super
      end
    end

    module Classes
      def inherited(subclass)
        frame = caller_locations.find { |each| each.label =~ /\A<(top|main)/ }
        FILES[subclass] = frame && frame.absolute_path
        super
      end
    end

    module MinitestRun
      def run(arguments = [])
        Events.session do |is_ours|
          next super(arguments) unless is_ours
          ENV["PARALLEL_WORKERS"] = "1" if defined?(::Rails)
          ::Minitest.seed ||= 1 if ::Minitest.respond_to?(:seed=)
          owners = ::Minitest::Runnable.runnables.select { |each| each <= ::Minitest::Test }
          tests = owners.flat_map { |owner| owner.runnable_methods.sort.map { |name| [owner, name] } }
          Events.plan(tests.map do |owner, name|
            [[owner, name], *HandrailRunners.located(owner, name, name.sub(/\Atest_\d{4}_/, ""))]
          end)
          owners.each { |owner| owner.singleton_class.prepend(MinitestChoice) }
          ::Minitest::CompositeReporter.prepend(MinitestResults)
          super(["--seed", "1", *arguments] - ["--fail-fast"]) || MinitestResults.failed?
        end
      end
    end

    module MinitestChoice
      def runnable_methods
        super.select { |name| Events.wanted?([self, name]) }
      end
    end

    # It listens to the first reporter that starts, since a test may make another.
    module MinitestResults
      class << self
        attr_accessor :reporter, :failed
        alias failed? failed
      end

      def start
        MinitestResults.reporter ||= self
        super
      end

      def prerecord(owner, name)
        if equal?(MinitestResults.reporter)
          Thread.current[:handrail_test] = [owner, name]
          Events.started([owner, name])
        end
        super
      end

      def record(result)
        return super unless equal?(MinitestResults.reporter)
        key = Thread.current[:handrail_test]
        return super unless key && key.last == result.name && Events.wanted?(key)
        if result.passed? || result.skipped?
          Events.ended(key, result.skipped? ? "skipped" : "passed")
        else
          MinitestResults.failed = true
          Events.ended(key, "failed", Events.why(result.failure))
        end
        super
      end
    end

    module TestUnitRun
      def run
        Events.session do |is_ours|
          next super() unless is_ours
          cases = handrail_cases(@suite)
          Events.plan(cases.map do |test|
            name = test.name.sub(/\(#{Regexp.escape(test.class.name.to_s)}\)\z/, "")
            [test.__id__, *HandrailRunners.located(test.class, test.method_name, name)]
          end)
          handrail_prune(@suite)
          outside = handrail_listen
          result = super()
          result.define_singleton_method(:passed?) { true } if outside.empty?
          result
        end
      end

      private

      def handrail_cases(test)
        test.is_a?(::Test::Unit::TestSuite) ? test.tests.flat_map { |each| handrail_cases(each) } : [test]
      end

      def handrail_prune(test)
        return Events.wanted?(test.__id__) unless test.is_a?(::Test::Unit::TestSuite)
        test.tests.keep_if { |each| handrail_prune(each) }.any?
      end

      # Returns a list that will hold the faults outside any test.
      def handrail_listen
        outside = []
        faults = outside
        add_listener(::Test::Unit::TestCase::STARTED_OBJECT) do |test|
          faults = []
          Events.started(test.__id__)
        end
        add_listener(::Test::Unit::TestResult::FAULT) do |fault|
          faults << fault unless fault.is_a?(::Test::Unit::Notification)
        end
        add_listener(::Test::Unit::TestCase::FINISHED_OBJECT) do |test|
          failure = faults.find { |each| each.class.name !~ /Omission|Pending/ }
          if failure
            why = Events.why(RuntimeError.new(failure.message))
            Events.ended(test.__id__, "failed", why.merge(output: failure.long_display[0, 6000]))
          else
            Events.ended(test.__id__, faults.empty? ? "passed" : "skipped")
          end
          faults = outside
        end
        outside
      end
    end

    module RSpecLoader
      private

      def load(path)
        Events.isolated(path) { super }
      end
    end

    module RSpecRun
      def setup(*)
        @configuration.ordering_manager.instance_variable_set(:@seed, 1)
        super
      end

      def run_specs(groups)
        Events.session do |is_ours|
          next super(groups) unless is_ours
          lists = @world.example_groups.flat_map(&:descendants).map(&:filtered_examples)
          Events.plan(lists.flatten.map { |example| RSpecResults.described(example) })
          lists.each { |list| list.keep_if { |example| Events.wanted?(example.__id__) } }
          @configuration.force(fail_fast: false, fail_if_no_examples: false)
          @configuration.reporter.register_listener(RSpecResults, :example_started, :example_finished)
          status = super(groups)
          @world.non_example_failure ? status : 0
        end
      end
    end

    module RSpecResults
      # An example with no description is named by its line's text, which does not move.
      def self.described(example)
        about = example.metadata
        name = about[:full_description].to_s.strip
        if about[:description].to_s.empty? && File.file?(about[:absolute_file_path])
          line = File.binread(about[:absolute_file_path]).lines[about[:line_number] - 1]
          name = "#{name.b} #{line.to_s.strip}"
        end
        [example.__id__, about[:rerun_file_path], name]
      end

      def self.example_started(notification)
        Events.started(notification.example.__id__)
      end

      def self.example_finished(notification)
        key = notification.example.__id__
        result = notification.example.execution_result
        case result.status
        when :passed then Events.ended(key, "passed")
        when :failed then Events.ended(key, "failed", Events.why(result.exception))
        else Events.ended(key, result.pending_exception ? "xfailed" : "skipped")
        end
      end
    end

    hooks = {
      "Minitest::Test" => lambda do |test|
        test.singleton_class.prepend(Classes)
        ::Minitest.singleton_class.prepend(MinitestRun)
      end,
      "Test::Unit::TestCase" => ->(test) { test.singleton_class.prepend(Classes) },
      "Test::Unit::UI::TestRunnerMediator" => ->(mediator) { mediator.prepend(TestUnitRun) },
      "RSpec::Core::Configuration" => ->(configuration) { configuration.prepend(RSpecLoader) },
      "RSpec::Core::Runner" => ->(runner) { runner.prepend(RSpecRun) },
    }
    name_of = Module.instance_method(:name)
    TracePoint.new(:class) do |point|
      hook = hooks.delete(name_of.bind(point.self).call)
      hook.call(point.self) if hook
    end.enable
  end

  singleton_class.prepend(HandrailRunners::Loader)
  at_exit { HandrailEvents.finish }
end
